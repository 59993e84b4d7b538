"""One browser tab's record of what was run, and how its form has moved away from that."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, fields

from hfwm.keys import Key, new_key
from hfwm.microscope.controls import controls_of
from hfwm.microscope.form import Form, Settings, watermark_of
from hfwm.microscope.runs import Opener, Run
from hfwm.schemes.watermark import Watermark


@dataclass(frozen=True, repr=False)
class Record:
    """All that was run with one model, prompt, sampling and key. The screen shows nothing else.

    Attributes:
        marked: The run of each method, by its scheme's name.
    """

    settings: Settings
    key: Key
    baseline: Run
    marked: Mapping[str, Run]

    @property
    def runs(self) -> list[Run]:
        """In the order in which they are generated."""
        return [self.baseline, *self.marked.values()]


class Visitor:
    """Carries out what one tab's buttons ask for.

    Args:
        opener: Loads a model by its name.
        fixed: Parameters that the page has no control for, such as centroids.
    """

    def __init__(self, opener: Opener, fixed: Mapping[str, object]) -> None:
        self.record: Record | None = None
        self._opener, self._fixed = opener, fixed
        self._throwaway_key = Key(new_key())
        self._typed_key = "", self._throwaway_key

    def act(self, form: Form) -> None:
        """Start or cancel runs as the form asks. A form with a mistake starts none."""
        for run in self.record.runs if self.record else ():
            run.watched_at = time.monotonic()
            if form.action == "cancel":
                run.cancel()
        # Opening a method adds to the record, so it must not bring in settings that were never run.
        is_new_method = self.record is not None and form.method not in self.record.marked
        opens = form.action == "open" and is_new_method and not self.changes(form, form.method)
        if (form.action == "run" or opens) and not self.mistake(form):
            self._start(Settings.of(form), self._watermark(form, form.method))

    def mistake(self, form: Form) -> str:
        """Why the form cannot be run, if it cannot."""
        try:
            Settings.of(form)
            self._watermark(form, form.method)
        except ValueError as error:
            return str(error)
        return ""

    def changes(self, form: Form, method: str) -> list[str]:
        """The controls that no longer say what this method's answer was made with."""
        if self.record is None:
            return []
        try:
            changes = _differences(self.record.settings, Settings.of(form))
            changes += ["Key"] * (self._key(form) != self.record.key)
            if (run := self.record.marked.get(method)) and run.watermark:
                changes += _differences(run.watermark, self._watermark(form, method))
        except ValueError:
            return ["The form"]
        return changes

    def _start(self, settings: Settings, wm: Watermark) -> None:
        """Make a new record, which keeps those of the old one's runs that still hold."""
        old, kept = self.record, {}
        if old and old.settings == settings and (old.baseline.answer or old.baseline.is_active):
            baseline = old.baseline
            if old.key == wm.secret:
                kept = {name: run for name, run in old.marked.items() if run.answer}
                kept |= {
                    name: r for name, r in old.marked.items() if r.is_active and name == wm.name
                }
        else:
            baseline = Run(settings, None, self._opener)
        if wm.name not in kept or kept[wm.name].watermark != wm:
            kept[wm.name] = Run(settings, wm, self._opener, baseline)
        self.record = Record(settings, wm.secret, baseline, kept)
        for run in set(old.runs if old else ()) - set(self.record.runs):
            run.cancel()

    def _watermark(self, form: Form, method: str) -> Watermark:
        return watermark_of(form, method, self._key(form), self._fixed)

    def _key(self, form: Form) -> Key:
        if not form.key.strip():
            return self._throwaway_key
        if form.key != self._typed_key[0]:  # a passphrase is slow to stretch, on purpose
            self._typed_key = form.key, Key.parse(form.key, warn=False)
        return self._typed_key[1]


def _differences(old: Settings | Watermark, new: Settings | Watermark) -> list[str]:
    owner: type = type(old)
    controls = controls_of(owner)
    return [
        controls[f.name].label if f.name in controls else f.name.capitalize()
        for f in fields(old)
        if f.compare and f.name != "key" and getattr(old, f.name) != getattr(new, f.name)
    ]
