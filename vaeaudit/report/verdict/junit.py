"""A verdict as JUnit XML: a test case for each rule and setting."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from vaeaudit.common.text import printable
from vaeaudit.gate.verdict import Outcome, Verdict
from vaeaudit.result import Result

# CI systems show a skipped test as a success, so an inconclusive rule is an error.
_ELEMENTS = {Outcome.FAILED: "failure", Outcome.INCONCLUSIVE: "error"}


def junit_xml(verdict: Verdict, result: Result) -> str:
    counts = len(verdict.rows), verdict.count(Outcome.FAILED), verdict.count(Outcome.INCONCLUSIVE)
    root, suite = _suite(printable(result.record.model.name), *counts)
    for row in verdict.rows:
        # CI systems merge cases of one name, and a figure may have several limits.
        name = f"{row.title} {row.limit}" if row.section == "require" else row.title
        case = SubElement(suite, "testcase", classname=f"vaeaudit.{row.section}", name=name)
        if row.outcome in _ELEMENTS:
            reason = printable(row.reason)
            SubElement(case, _ELEMENTS[row.outcome], type=row.outcome, message=reason).text = reason
        facts = (row.measured, row.change, f"limit {row.limit}")
        SubElement(case, "system-out").text = "; ".join(filter(None, facts))
    SubElement(suite, "system-out").text = "\n".join(verdict.notes)
    return _document(root)


def no_verdict_junit(cause: str) -> str:
    """Return a suite whose one test, the verdict, ended in an error."""
    message = f"vaeaudit has reached no verdict. {cause}"
    root, suite = _suite("vaeaudit", tests=1, failures=0, errors=1)
    case = SubElement(suite, "testcase", classname="vaeaudit", name="verdict")
    SubElement(case, "error", type="no verdict", message=message).text = message
    return _document(root)


def _suite(name: str, tests: int, failures: int, errors: int) -> tuple[Element, Element]:
    counts = {"tests": str(tests), "failures": str(failures), "errors": str(errors)}
    root = Element("testsuites", counts, name="vaeaudit")
    return root, SubElement(root, "testsuite", counts, name=name)


def _document(root: Element) -> str:
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
