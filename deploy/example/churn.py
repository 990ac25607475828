"""Made-up customers, and a model of who will leave. Run as a program, it prints reference.csv."""

import csv
import math
import random
import sys
from dataclasses import astuple, dataclass

PLAN_RISK = {"basic": 0.8, "plus": 0.0, "premium": -0.9}
REGIONS = ["north", "south", "west"]
REFERENCE_ROWS = 2000


@dataclass
class Customer:
    age: float
    spend: float
    plan: str
    region: str


def predict(customer: Customer) -> tuple[str, float]:
    risk = PLAN_RISK[customer.plan] - 0.09 * (customer.age - 40) - 0.06 * (customer.spend - 45)
    score = round((1 + math.tanh(risk / 2)) / 2, 3)
    return ("leave" if score >= 0.5 else "stay"), score


def draw(chance: random.Random) -> tuple[Customer, str]:
    """A customer, and what they will do. The model is calibrated: they leave as often as it says."""
    customer = Customer(
        age=round(chance.triangular(18, 85, 35)),
        spend=round(chance.lognormvariate(3.8, 0.5), 2),
        plan=chance.choice(list(PLAN_RISK)),
        region=chance.choice(REGIONS),
    )
    return customer, "leave" if chance.random() < predict(customer)[1] else "stay"


def print_reference() -> None:
    chance, table = random.Random(0), csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["age", "spend", "plan", "region", "prediction", "score", "outcome"])
    for _ in range(REFERENCE_ROWS):
        customer, outcome = draw(chance)
        table.writerow([*astuple(customer), *predict(customer), outcome])


if __name__ == "__main__":
    print_reference()
