"""Prints figures as they come, and keeps them for the JSON file."""


def _shown(value):
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


class Report:
    def __init__(self):
        self.rows, self.notes = [], []
        self._section = None

    def section(self, title):
        self._section = title
        print(f"\n{title}", flush=True)

    def note(self, text):
        self.notes.append(text)
        print(f"  Note: {text}", flush=True)

    def figure(self, measure, value, at_most=None, aim=None):
        row = {"measure": measure, "value": value, "at_most": at_most, "aim": aim}
        verdict = ""
        if at_most is not None:
            row["met"] = bool(value <= at_most)
            verdict = f"   must be at most {at_most:g}: {'met' if row['met'] else 'MISSED'}"
        if aim is not None:
            verdict += f"; aim {aim:g}: {'met' if value <= aim else 'missed'}"
        self._add(row, f"  {measure:64}{_shown(value):>10}{verdict}")

    def comparison(self, measure, values, more_is_better=False, targets=None):
        """`targets` are the must and the aim for fastcol's lead, by peer or over the `best`."""
        ours, targets = values["fastcol"], dict(targets or {})
        leads = {
            name: ours / value if more_is_better else value / ours
            for name, value in values.items()
            if name != "fastcol"
        }
        if "best" in targets and leads:
            targets[min(leads, key=leads.get)] = targets.pop("best")
        lines = [f"  {measure}", f"    {'fastcol':36}{_shown(ours):>10}"]
        for name, lead in leads.items():
            lines.append(f"    {name:36}{_shown(values[name]):>10}   fastcol {lead:.2f}x as good")
            for kind, least in zip(("must", "aim"), targets.get(name, ()), strict=False):
                lines[-1] += f"; {kind} {least:.3g}x: {'met' if lead >= least else 'MISSED'}"
        row = {"measure": measure, "values": values, "leads": leads, "must_and_aim": targets}
        self._add(row, "\n".join(lines))

    def _add(self, row, text):
        self.rows.append({"section": self._section, **row})
        print(text, flush=True)
