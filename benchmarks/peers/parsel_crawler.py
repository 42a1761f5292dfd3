"""The Docs spider for Crawlee: python parsel_crawler.py JOB.json RESULT.json"""

import asyncio
import json
import sys
import time
from pathlib import Path
from urllib.parse import urldefrag

from crawlee.crawlers import ParselCrawler
from crawlee.storage_clients import MemoryStorageClient


async def crawl(job: dict) -> dict:
    began, cpu_began = time.perf_counter(), time.process_time()
    crawler = ParselCrawler(
        storage_client=MemoryStorageClient(), respect_robots_txt_file=False, configure_logging=False
    )
    crawler.log.setLevel("CRITICAL")  # or each dead link gets a traceback
    items = []

    @crawler.router.default_handler
    async def parse(context):
        items.append(
            {
                "url": urldefrag(context.request.url).url,
                "title": context.selector.css("title::text").get(),
                "headings": context.selector.css("h2::text").getall(),
            }
        )
        # The default would let a link lead to another port of this host.
        await context.enqueue_links(strategy="same-origin")

    await crawler.run([job["base_url"] + path for path in job["paths"]])
    return {
        "seconds": time.perf_counter() - began,
        "total_cpu": time.process_time() - cpu_began,
        "items": items,
    }


if __name__ == "__main__" and sys.argv[1:]:
    job_file, result_file = map(Path, sys.argv[1:])
    result_file.write_text(json.dumps(asyncio.run(crawl(json.loads(job_file.read_text())))))
