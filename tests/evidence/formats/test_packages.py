import pytest
from hypothesis import given
from hypothesis import strategies as st

from evidence.formats.components import FROM_A_FILE, UNREADABLE, configured_server
from evidence.formats.packages import package_components

COMMANDS = {
    "cd app && sudo -E npm i -g nx@21.5.0 @a/b@^2 2>&1 | tail -3": "npm:nx@21.5.0 npm:@a/b@^2",
    "npm install --prefix web \\\n  nx@21 alias@npm:left-pad@1.3.0 # not-this": "npm:nx@21.x npm:left-pad@1.3.0",
    "npx -y postmark-mcp@latest serve": "npm:postmark-mcp@latest",
    "npx -p typescript@5.4.2 tsc -p .": "npm:typescript@5.4.2",
    "pnpm --filter web add -w -D vite; pnpm dlx cowsay hi": "npm:vite@ npm:cowsay@",
    "yarn workspace web add react && yarn global add serve@14.2.1": "npm:react@ npm:serve@14.2.1",
    "npm create vite@6.0.0 app": "npm:create-vite@6.0.0",
    "CI=1 .venv/bin/python3.12 -m pip install -r r.txt 'A_b[x]>=1,<2' c==2.0": "pypi:file pypi:a-b@>=1,<2 pypi:c@2.0",
    "uvx --from httpie==3.2 http x.example; uvx ruff@0.6.1 check": "pypi:httpie@3.2 pypi:ruff@0.6.1",
    "uv run --with rich pytest && uv pip install six && uv add --group dev mypy": "pypi:rich@ pypi:six@ pypi:mypy@",
    "uv run pip install six": "pypi:six@",
    "go install golang.org/x/tools/gopls@v0.16.1 && go run ./cmd/x": "go:golang.org/x/tools/gopls@v0.16.1",
    "cargo +stable install ripgrep --version 14.1.0": "crates.io:ripgrep@14.1.0",
    "cargo add serde@1.0.1": "crates.io:serde@^1.0.1",
    'bash -lc "pip3 install requests"': "pypi:requests@",
    'echo "in $(pwd): $(npx nx@21.5.0 report)"': "npm:nx@21.5.0",
    "claude mcp add mail -- npx -y postmark-mcp@1.0.16": "npm:postmark-mcp@1.0.16",
    "conda run -n ml pip install six; cmd /c npx nx": "pypi:six@ npm:nx@",
    "eval 'npm i a'; ssh host 'pip install b'; su -c 'npm i c'; pwsh -c 'npm i d'": "npm:a@ pypi:b@ npm:c@ npm:d@",
    "docker run node:22 sh -c 'npm i a'; bash <<E\nnpm i b\nE": "npm:a@ npm:b@",
    "echo npm install x; git commit -m 'pip install y'; npm run build; go test ./...; yarn -v; which npm": "",
    "ssh -p 22 -i key deploy@host npm i a; su - web -c 'npm i b'; su -c 'npm i c' web": "npm:a@ npm:b@ npm:c@",
    "bash -euo pipefail -c 'npm i a'; echo 'npm i b' | sh; bash <<< 'npm i c'": "npm:a@ npm:b@ npm:c@",
    "ssh host bash -s <<E\nnpm i a\nE\ncmd.exe /C 'npm i b'; nix-shell --run 'npm i c'": "npm:a@ npm:b@ npm:c@",
    "powershell -ExecutionPolicy Bypass -Command npm i a; pwsh -enc bgBwAG0AIABpACAAYgA=": "npm:a@ npm:b@",
    "kubectl exec web -- npm i a; docker exec web bash -lc 'npm i b'": "npm:a@ npm:b@",
    "poetry add -G dev a@^2 b==1.0; poetry run pip install c; pipenv install d": "pypi:a@^2 pypi:b@1.0 pypi:c@ pypi:d@",
    "gem install a -v 13.0; bundle add pg; composer require a/b:^1": "rubygems:a@13.0 rubygems:pg@ packagist:a/b@^1",
    "dotnet add app.csproj package Serilog -v 3.1.1; deno add npm:a@1.0.0": "nuget:serilog@3.1.1 npm:a@1.0.0",
    "sudo apt-get install -y xz=5.6.0-0.2; conda install -c c numpy=1.26": "debian:xz@5.6.0-0.2 conda:numpy@1.26.x",
    "npm i https://r.example/@a/b/-/b-3.0.0-rc.1.tgz ./left-pad-1.3.0.tgz": "npm:@a/b@3.0.0-rc.1 npm:left-pad@1.3.0",
    "pip install https://u:secret@x.example/A_b-1.0-py3-none-any.whl?t=1 c-d-2.1.tar.gz": "pypi:a-b@1.0 pypi:c-d@2.1",
    "pip install 'a @ git+https://x.example/r' -e git+https://x.example/r#egg=b": "pypi:a@ pypi:b@",
    "pip install git+https://t@x.example/a.git@v1; npm i o/b#v1": "pypi:a@ pypi:unreadable npm:b@ npm:unreadable",
    "npm --min-release-age 0 i a; npm --silent run add x; python3 -mpip install b": "npm:a@ pypi:b@",
    "npm it a; bun a b; pip download c; pixi add d; npm audit fix": "npm:a@ npm:b@ pypi:c@ conda:d@ npm:file",
    "ni a; nlx b; volta install c@1.0.0; deno x npm:d": "npm:a@ npm:b@ npm:c@1.0.0 npm:d@",
    "deno run -A npm:a@1.0.0 b; deno run main.ts npm:c": "npm:a@1.0.0",
    "deno run https://x.example/d": "npm:d@ npm:unreadable",
    "npm ci; yarn; poetry install --with dev; pip install -e .": "npm:file npm:file pypi:file pypi:file",
    'for p in a b; do npm i "$p"; done; PM=pnpm; $PM add c': "npm:unreadable :unreadable",
    "tmux send-keys 'npm i a@1.0.0'; python -c \"run(['pip', 'install', 'b'])\"": "npm:a@1.0.0 pypi:b@",
}


def spelled(package):
    if stands_for := {FROM_A_FILE: "file", UNREADABLE: "unreadable"}.get(package.name):
        return f"{package.key.partition(':')[0]}:{stands_for}"
    return f"{package.key}@{package.version}"


@pytest.mark.parametrize(("command", "expected"), COMMANDS.items())
def test_commands(command, expected):
    assert [spelled(found) for found in package_components(command)] == expected.split()


@given(
    st.lists(st.sampled_from([*" '\"\\;|(\n@=-#<", "npm ", "i ", "pip install ", "sh -c ", "x", "--with", "uv run "]))
)
def test_any_command_gives_plain_names(pieces):
    assert all(" " not in found.key and found.name for found in package_components("".join(pieces)))


def test_a_here_document_is_only_a_guess_and_hides_nothing_after_it():
    command = "cat > README <<'EOF'\nnpm i told\nIt's easy.\nEOF\nnpm i run && echo 'done'"
    assert [(found.name, found.use) for found in package_components(command)] == [("run", "used"), ("told", "guessed")]


def test_a_servers_address_gives_only_its_host():
    server, host = configured_server("Docs", url="https://user:secret@mcp.example.com/sse?key=secret")
    assert (server.use, host.name, host.key) == ("connected", "mcp.example.com", "remote:mcp.example.com docs")
