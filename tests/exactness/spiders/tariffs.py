DUTY = 1
AUDITED = []


def audit_page(page):
    AUDITED.append(page)
