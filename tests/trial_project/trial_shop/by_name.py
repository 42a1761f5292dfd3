import dbm


class Store:
    def open(self):
        return dbm.open("items", "c")
