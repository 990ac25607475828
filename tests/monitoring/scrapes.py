from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, body):
        families = text_string_to_metric_families(body.decode())
        self.samples = [sample for family in families for sample in family.samples]
        keys = [(sample.name, *sorted(sample.labels.items())) for sample in self.samples]
        assert len(set(keys)) == len(keys), "a series is there twice"

    def by(self, name, label, **labels):
        """The values of the series with these labels, by another of their labels."""
        found = [s for s in self.samples if s.name == f"robust_{name}" and labels.items() <= s.labels.items()]
        assert len({sample.labels.get(label) for sample in found}) == len(found)
        return {sample.labels.get(label): sample.value for sample in found}

    def one(self, name, **labels):
        return self.by(name, None, **labels).get(None)
