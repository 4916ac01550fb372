"""What stands in the JUnit and Markdown files of a command that has reached no verdict."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from vaeaudit.common.text import printable
from vaeaudit.report.render.markdown import code_span


def no_verdict_junit(cause: str) -> str:
    counts = {"tests": "1", "failures": "0", "errors": "1"}
    root = Element("testsuites", counts, name="vaeaudit")
    suite = SubElement(root, "testsuite", counts, name="vaeaudit")
    case = SubElement(suite, "testcase", classname="vaeaudit", name="verdict")
    message = f"vaeaudit has reached no verdict. {_one_line(cause)}"
    SubElement(case, "error", type="no verdict", message=message).text = message
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def no_verdict_markdown(cause: str) -> str:
    return f"## ⚠️ No verdict\n\nvaeaudit has reached none: {code_span(_one_line(cause))}\n"


def _one_line(text: str) -> str:
    return printable(" ".join(text.splitlines()))
