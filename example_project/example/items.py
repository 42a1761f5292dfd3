from dataclasses import dataclass


@dataclass
class Product:
    sku: str
    name: str
    price: float
    in_stock: bool
    category: str
    rating: float
    reviews: int
    verified_reviews: int
    specs: dict[str, str]
    url: str
    site: str = ""


@dataclass
class Page:
    url: str
    title: str
    headings: list[str]
    words: int
    site: str = ""
