"""The demo shop's pages: invented, the same on every run, and as bulky as a real shop's.

They are assembled from cached parts, because the server shares its process with the crawl.
"""

import json
import random
import re
from functools import cache

DEPARTMENTS = {
    "kitchen": ["Kettle", "Skillet", "Grinder", "Teapot"],
    "garden": ["Trowel", "Planter", "Lantern", "Hammock"],
    "office": ["Notebook", "Desk Lamp", "Stapler", "Easel"],
    "outdoors": ["Rucksack", "Flask", "Compass", "Stove"],
    "workshop": ["Mallet", "Chisel", "Toolbox", "Clamp"],
}
PER_PAGE = 20
PER_DEPARTMENT = 60
PRODUCTS = PER_DEPARTMENT * len(DEPARTMENTS)

STYLES = ["Classic", "Compact", "Café", "Nordic", "Rugged", "Folding", "Heritage"]
MATERIALS = ["Oak", "Steel", "Copper", "Canvas", "Ceramic", "Bamboo"]
PHRASES = [
    "Arrived a day early and well packed.",
    "The finish is better than the photos suggest.",
    "A little heavier than I expected.",
    "I have used it every day for three months.",
    "The instructions could be clearer.",
    "Good value at this price.",
    "It replaced one that lasted ten years.",
    "Easy to clean &amp; easy to store.",
    "The colour is darker in daylight.",
]


def render(path):
    """Return the HTML at `path`, or None where there is no page."""
    if path == "/":
        return home()
    match = re.fullmatch(r"/product/(\d{1,9})", path)
    if match and int(match[1]) < PRODUCTS:
        return product_page(int(match[1]))
    match = re.fullmatch(r"/(\w+)/(\d{1,9})", path)
    if match and match[1] in DEPARTMENTS and 1 <= int(match[2]) <= PER_DEPARTMENT // PER_PAGE:
        return listing(match[1], int(match[2]))
    return None


@cache
def product(number):
    pick = random.Random(number)
    department = list(DEPARTMENTS)[number // PER_DEPARTMENT]
    material = pick.choice(MATERIALS)
    return {
        "sku": f"{department[:3].upper()}-{number:04}",
        "name": f"{pick.choice(STYLES)} {material} {pick.choice(DEPARTMENTS[department])}",
        "department": department,
        "price": f"{pick.randrange(5, 180)}.{pick.choice(['00', '50', '99'])}",
        "availability": "In stock" if pick.random() < 0.85 else "Sold out",
        "specs": {
            "Material": material,
            "Weight": f"{pick.randrange(80, 4000)} g",
            "Width": f"{pick.randrange(5, 90)} cm",
            "Warranty": f"{pick.randrange(2, 11)} years",
        },
    }


def home():
    links = "".join(f'<li><a href="/{name}/1">{name.title()}</a></li>' for name in DEPARTMENTS)
    featured = "".join(card(number) for number in range(0, PRODUCTS, 15))
    return layout("Home", f'<h1>Demo Shop</h1><ul class="departments">{links}</ul>{featured}')


def listing(department, page):
    first = list(DEPARTMENTS).index(department) * PER_DEPARTMENT + (page - 1) * PER_PAGE
    main = f"<h1>{department.title()}</h1>"
    main += "".join(card(number) for number in range(first, first + PER_PAGE))
    if page * PER_PAGE < PER_DEPARTMENT:
        main += f'<a rel="next" href="/{department}/{page + 1}">Next</a>'
    return layout(f"{department.title()}, page {page}", main)


def product_page(number):
    facts = product(number)
    pick = random.Random(number)
    specs = "".join(f"<tr><th>{k}</th><td>{v}</td></tr>" for k, v in facts["specs"].items())
    reviews = "".join(review(n) for n in pick.sample(range(500), pick.randrange(60, 140)))
    related = "".join(card(n) for n in pick.sample(range(PRODUCTS), 12))
    return layout(
        facts["name"],
        f"""<nav class="breadcrumb"><a href="/">Home</a>
<a href="/{facts["department"]}/1">{facts["department"].title()}</a></nav>
<article itemscope><h1 itemprop="name">
  {facts["name"]}
</h1>
<span itemprop="sku">{facts["sku"]}</span>
<span itemprop="price" content="{facts["price"]}">€{facts["price"]}</span>
<p class="availability">{facts["availability"]}</p>
<h2>Specifications</h2><table id="specs">{specs}</table>
<section id="reviews"><h2>Reviews</h2>{reviews}</section></article>
<aside><h2>You may also like</h2>{related}</aside>""",
    )


@cache
def card(number):
    facts = product(number)
    sizes = ", ".join(f"/media/{number}-{width}.webp {width}w" for width in (160, 320, 640, 1280))
    return f"""<div class="card col col-6 col-md-3" data-sku="{facts["sku"]}">
<picture><source srcset="{sizes}"><img src="/media/{number}.jpg" alt="" loading="lazy"></picture>
<h3 class="card-title"><a href="/product/{number}">{facts["name"]}</a></h3>
<p class="card-price"><span class="currency">€</span><span>{facts["price"]}</span></p>
<button class="btn btn-primary btn-sm" type="button">Add to basket</button></div>"""


@cache
def review(number):
    pick = random.Random(number)
    stars = pick.choice([1, 2, 3, 4, 4, 5, 5, 5])
    icons = '<i class="icon icon-star" aria-hidden="true"></i>' * stars
    badge = '<span class="badge verified">Verified purchase</span>' if number % 3 else ""
    return f"""<div class="review border-bottom py-3" id="review-{number}">
<header class="d-flex"><span class="author">Customer {number}</span>{badge}
<span class="stars" data-stars="{stars}">{icons}</span></header>
<div class="review-body"><p>{" ".join(pick.sample(PHRASES, 4))}</p></div>
<footer class="text-muted"><button class="btn btn-link" type="button">Helpful</button>
<span class="votes">{pick.randrange(40)}</span></footer></div>"""


@cache
def menu():
    links = "".join(
        f'<li class="menu-item menu-level-2"><a class="menu-link" href="/product/{number}">'
        f'<span class="menu-label">{product(number)["name"]}</span></a></li>'
        for number in range(0, PRODUCTS, 2)
    )
    return f'<nav class="menu"><a href="/account/">Sign in</a><ul>{links}</ul></nav>'


@cache
def script():
    state = json.dumps([product(number) for number in range(PRODUCTS)])
    return f'<script id="state" type="application/json">{state}</script>'


def layout(title, main):
    popular = "".join(card(number) for number in range(7, PRODUCTS, 25))
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>{title} | Demo Shop</title></head>
<body><header>{menu()}</header><main>{main}</main>
<aside><h2>Popular this week</h2>{popular}</aside>
<footer><p>Every product and review here is invented.</p></footer>{script()}</body></html>"""
