from django.template import RequestContext, Template

from apeportal.web.lists import Listing

LIST = Template(
    '{% filters search="Name" %}{% endfilters %}'
    '{% table page "name:Name" "Size (MB)#" "(Actions)" %}'
    "{% for row in page.rows %}<tr><td>{{ row }}</td></tr>{% endfor %}"
    "{% empty %}Add the first one.{% endtable %}"
)


def shown(rf, query, rows):
    page = Listing(rows, sort="name", previous="", next="?page=2")
    return LIST.render(RequestContext(rf.get(f"/things/?{query}"), {"page": page}))


def test_sorting_keeps_the_filters_and_filtering_keeps_the_sort(rf):
    html = shown(rf, "q=a%22b&sort=name&after=7", ["<b>"])
    assert ">Size (MB)</th>" in html
    assert "<td>&lt;b&gt;</td>" in html
    assert 'href="?q=a%22b&amp;sort=-name">Name' in html
    assert 'href="?page=2">Next' in html
    assert '<input type="hidden" name="sort" value="name">' in html


def test_an_empty_list_says_what_to_do_unless_a_filter_emptied_it(rf):
    assert "Add the first one." in shown(rf, "q=&tab=old", [])
    filtered = shown(rf, "q=x&tab=old", [])
    assert "Add the first one." not in filtered
    assert '<a href="/things/?tab=old">Clear the filters' in filtered
