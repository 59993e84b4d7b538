"""Writes the smallest valid files of each format that the detector reads."""

import io
import textwrap
from email.message import EmailMessage
from html import escape
from zipfile import ZIP_DEFLATED, ZipFile

OPEN_XML = "http://schemas.openxmlformats.org"


def archive(members):
    with ZipFile(file := io.BytesIO(), "w", ZIP_DEFLATED) as packed:
        for name, content in members.items():
            packed.writestr(name, content)
    return file.getvalue()


def relationships(kind, target):
    return (
        f'<Relationships xmlns="{OPEN_XML}/package/2006/relationships"><Relationship Id="r1" '
        f'Type="{OPEN_XML}/officeDocument/2006/relationships/{kind}" Target="{target}"/>'
        "</Relationships>"
    )


def docx(text, part="word/document.xml"):
    """Each paragraph of the text, with whatever stands between ** in bold."""

    def paragraph(line):
        return "".join(
            f"<w:r>{'<w:rPr><w:b/></w:rPr>' * (n % 2)}<w:t>{escape(part)}</w:t></w:r>"
            for n, part in enumerate(line.split("**"))
        )

    body = "".join(f"<w:p>{paragraph(line)}</w:p>" for line in text.split("\n\n"))
    start = f'<w:document xmlns:w="{OPEN_XML}/wordprocessingml/2006/main">'
    content = f"{start}<w:body>{body}</w:body></w:document>"
    return archive({"_rels/.rels": relationships("officeDocument", part), part: content})


def xlsx(rows):
    cell = '<c t="inlineStr"><is><t xml:space="preserve">{}</t></is></c>'
    data = "".join(f"<row>{''.join(cell.format(escape(c)) for c in row)}</row>" for row in rows)
    book = f'<workbook xmlns:r="{OPEN_XML}/officeDocument/2006/relationships"><sheets>'
    return archive(
        {
            "_rels/.rels": relationships("officeDocument", "xl/workbook.xml"),
            "xl/workbook.xml": book + '<sheet name="A" sheetId="1" r:id="r1"/></sheets></workbook>',
            "xl/_rels/workbook.xml.rels": relationships("worksheet", "worksheets/sheet1.xml"),
            "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{data}</sheetData></worksheet>",
        }
    )


def pdf(*pages, is_locked=False, stamp=""):
    """Each page's text, wrapped. None is a page with only a picture, and the stamp."""
    objects = ["<</Type/Catalog/Pages 2 0 R>>", "", "<</Type/Font/Subtype/Type1/BaseFont/Courier>>"]
    for text in pages:
        lines = "".join(f"({line}) Tj T* " for line in textwrap.wrap(text or stamp, 70))
        stream = f"BT /F 10 Tf 12 TL 72 720 Td {lines}ET"
        if text is None:
            stream += " q 500 0 0 700 50 50 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"
        objects.append(f"<</Length {len(stream)}>>stream\n{stream}\nendstream")
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents {len(objects)} 0 R"
            "/Resources<</Font<</F 3 0 R>>>>>>"
        )
    kids = " ".join(f"{5 + 2 * n} 0 R" for n in range(len(pages)))
    objects[1] = f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>"
    body = "".join(f"{n} 0 obj\n{content}\nendobj\n" for n, content in enumerate(objects, 1))
    lock = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>/ID[(a)(a)]"
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R{lock * is_locked}>>\n%%EOF".encode()


def email(body, attachments=None, **encoding):
    message = EmailMessage()
    message["From"], message["Subject"] = "ann@example.com", "Is this yours?"
    message.set_content(body, **encoding)
    for name, data in (attachments or {}).items():
        message.add_attachment(data, "application", "octet-stream", filename=name)
    return message.as_bytes()


def alternatives(**bodies):
    """An email that has these bodies, by subtype, in this order."""
    message = EmailMessage()
    message["MIME-Version"] = "1.0"
    for subtype, body in bodies.items():
        message.add_alternative(body, subtype=subtype)
    return message.as_bytes()
