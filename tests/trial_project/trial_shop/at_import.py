from pathlib import Path

Path("kept.txt").write_text("")


class Pipeline:
    def process_item(self, item):
        return item
