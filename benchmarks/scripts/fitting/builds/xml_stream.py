from xml.etree import ElementTree

for _ in range(12):
    for _, element in ElementTree.iterparse("posts.xml"):
        element.clear()
