"""An XML dump is parsed into a DOM."""

from xml.dom import minidom

document = minidom.parse("posts.xml")
print(sum(int(row.getAttribute("Score")) for row in document.getElementsByTagName("row")))
