from itemloaders.processors import Identity, MapCompose, TakeFirst
from scrapy import Field, Item
from scrapy.loader import ItemLoader


class Offer(Item):
    sku = Field()
    name = Field()
    brand = Field()
    price = Field()
    in_stock = Field()
    tags = Field()
    url = Field()


class OfferLoader(ItemLoader):
    default_item_class = Offer
    default_input_processor = MapCompose(str.strip)
    default_output_processor = TakeFirst()
    tags_out = Identity()
