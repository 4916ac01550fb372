"""A verdict as JUnit XML: a test case for each rule and setting."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from vaeaudit.common.text import printable
from vaeaudit.gate.verdict import Outcome, Verdict
from vaeaudit.result import Result

# CI systems show a skipped test as a success, so an inconclusive rule is an error.
_ELEMENTS = {Outcome.FAILED: "failure", Outcome.INCONCLUSIVE: "error"}


def junit_xml(verdict: Verdict, result: Result) -> str:
    counts = {
        "tests": str(len(verdict.rows)),
        "failures": str(verdict.count(Outcome.FAILED)),
        "errors": str(verdict.count(Outcome.INCONCLUSIVE)),
    }
    root = Element("testsuites", counts, name="vaeaudit")
    suite = SubElement(root, "testsuite", counts, name=printable(result.record.model.name))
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
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
