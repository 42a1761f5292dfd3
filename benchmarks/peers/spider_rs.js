// The Docs spider for spider-rs: node spider_rs.js NPM_FOLDER JOB.json RESULT.json
// It has no selectors, so its items have the title and no headings.

const fs = require("node:fs");
const path = require("node:path");
const { createRequire } = require("node:module");

const [folder, jobFile, resultFile] = process.argv.slice(2);
const { Website, pageTitle } = createRequire(path.resolve(folder, "package.json"))(
  "@spider-rs/spider-rs",
);

async function crawl(job) {
  const began = performance.now();
  const cpuBegan = process.cpuUsage();
  const items = [];
  await new Website(job.base_url + job.paths[0])
    .withRespectRobotsTxt(false)
    .withCaching(false)
    .withWhitelistUrl([`${job.base_url}/`])
    .build()
    .crawl((error, page) => {
      if (error) throw error;
      if (page.statusCode === 200) items.push({ url: page.url, title: pageTitle(page) });
    });
  // The last pages' events may still be queued.
  await new Promise(setImmediate);
  const cpu = process.cpuUsage(cpuBegan);
  return {
    seconds: (performance.now() - began) / 1000,
    total_cpu: (cpu.user + cpu.system) / 1e6,
    items,
  };
}

if (jobFile) {
  crawl(JSON.parse(fs.readFileSync(jobFile))).then((result) => {
    fs.writeFileSync(resultFile, JSON.stringify(result));
    process.exit();
  });
}
