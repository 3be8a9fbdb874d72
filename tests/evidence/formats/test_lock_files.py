import difflib
import json

import pytest

from evidence.formats.changes import Change, Cut, File, Hunk
from evidence.formats.components import UNREAD_LOCK_FILE
from evidence.formats.lock_files import locked_packages


def changed(path, before, after, **fields):
    """A file with the pieces that git would give: three lines around each change."""
    diff = "\n".join(difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm=""))
    hunks = [Hunk(1, 1, piece.partition("\n")[2]) for piece in diff.split("\n@@")[1:]]
    return File(path, mode="100644", added=1, hunks=hunks, **fields)


def added(*files):
    found = locked_packages(Change("c" * 40, [], "t" * 40, "Update", files=list(files)))
    return [f"{package.key}@{package.version}".removesuffix("@") for package in found]


def as_json(shape):
    return lambda packages: json.dumps(shape(packages), indent=2)


def as_lines(entry):
    return lambda packages: "".join(entry.format(name=name, version=version) for name, version in packages.items())


TOML = as_lines('[[package]]\nname = "{name}"\nversion = "{version}"\ndependencies = [\n {{ name = "x" }},\n]\n\n')
WRITERS = {
    ("package-lock.json", "npm", "@a/"): as_json(
        lambda packages: {
            "name": "shop",
            "version": max(packages.values()),
            "packages": {path: {"name": "shop", "version": max(packages.values())} for path in ("", "apps/web")}
            | {
                f"node_modules/b/node_modules/{name}": {"version": version, "dependencies": {"version": "^1.0.0"}}
                for name, version in packages.items()
            },
        }
    ),
    ("npm-shrinkwrap.json", "npm", "@a/"): as_json(
        lambda packages: {"dependencies": {name: {"version": version} for name, version in packages.items()}}
    ),
    ("yarn.lock", "npm", "@a/"): as_lines('"{name}@^1", "{name}@^1.1":\n  version "{version}"\n  integrity x\n\n'),
    ("berry/yarn.lock", "npm", ""): as_lines('"other@npm:{name}@^1":\n  version: {version}\n  linkType: hard\n\n'),
    ("pnpm-lock.yaml", "npm", "@a/"): as_lines("  '{name}@{version}(react@18.0.0)':\n    dev: false\n\n"),
    ("old/pnpm-lock.yaml", "npm", "@a/"): as_lines("  /{name}/{version}_react@18.0.0:\n    dev: false\n\n"),
    ("bun.lock", "npm", "@a/"): as_lines('    "x/{name}": ["{name}@{version}", "", {{}}, "sha512-x"],\n\n'),
    ("uv.lock", "pypi", ""): TOML,
    ("poetry.lock", "pypi", ""): TOML,
    ("Cargo.lock", "crates.io", ""): TOML,
    ("Pipfile.lock", "pypi", ""): as_json(
        lambda packages: {
            "default": {
                name: {"hashes": [f"{name}{version}{n}" for n in range(9)], "index": "pypi", "version": f"=={version}"}
                for name, version in packages.items()
            }
        }
    ),
    ("requirements-dev.txt", "pypi", ""): as_lines("{name}[x]=={version} \\\n    --hash=sha256:0\r\n"),
    ("go.sum", "go", "go.example/"): as_lines("{name} v{version} h1:x=\n{name}/unused v{version}/go.mod h1:x=\n"),
    ("Gemfile.lock", "rubygems", ""): as_lines("    {name} ({version}-x86_64-linux)\n      rake (1.0)\n"),
    ("composer.lock", "packagist", "a/"): as_json(
        lambda packages: [{"name": name, "version": f"v{version}"} for name, version in packages.items()]
    ),
    ("packages.lock.json", "nuget", ""): as_json(
        lambda packages: {name: {"type": "Direct", "requested": "[1, )", "resolved": v} for name, v in packages.items()}
    ),
    ("gradle.lockfile", "maven", "org.a:"): as_lines("{name}:{version}=compileClasspath\n"),
    ("mix.lock", "hex", ""): as_lines('  "{name}": {{:hex, :{name}, "{version}", "x", [:mix], [], "hexpm"}},\n'),
    ("pubspec.lock", "pub", ""): as_lines(
        "  {name}:\n    dependency: transitive\n    description:\n      name: {name}\n      sha256: x{version}\n"
        '      url: "x"\n    source: hosted\n    version: "{version}"\n'
    ),
}


@pytest.mark.parametrize(("path", "ecosystem", "prefix"), WRITERS)
def test_only_new_packages_and_new_versions_are_added(path, ecosystem, prefix):
    def written(**versions):
        return WRITERS[path, ecosystem, prefix]({prefix + name: version for name, version in versions.items()})

    before = written(kept="1.0.0", bumped="1.0.0", moved="1.0.0", dropped="1.0.0")
    after = written(moved="1.0.0", kept="1.0.0", bumped="2.0.0", new="1.1.0")
    found = [entry.replace("@v", "@") for entry in added(changed(path, before, after))]
    assert found == [f"{ecosystem}:{prefix}bumped@2.0.0", f"{ecosystem}:{prefix}new@1.1.0"]


def test_an_alias_gives_the_true_name():
    entry = {"packages": {"node_modules/pad": {"name": "left-pad", "version": "1.3.0"}}}
    assert added(changed("package-lock.json", "", json.dumps(entry, indent=2))) == ["npm:left-pad@1.3.0"]


def test_what_cannot_be_read_leaves_a_stand_in():
    unread = UNREAD_LOCK_FILE.replace(" ", "-")
    far = 'name = "a"\n#\n#\n#\n#\nversion = "1.{}"\n'
    assert added(changed("uv.lock", far.format(0), far.format(1))) == [f"pypi:{unread}"]
    assert added(changed("yarn.lock", "", "", cut=Cut.SIZE)) == [f"npm:{unread}"]
    assert added(changed("flake.lock", "", "{}"), changed("README.md", "", "a==1")) == [f":{unread}"]
    minified = json.dumps({"packages": {"node_modules/a": {"version": "1.0.0"}}})
    assert added(changed("package-lock.json", "", minified)) == [f"npm:{unread}"]
