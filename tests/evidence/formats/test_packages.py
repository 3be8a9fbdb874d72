import pytest
from hypothesis import given
from hypothesis import strategies as st

from evidence.formats.components import configured_server
from evidence.formats.packages import package_components

COMMANDS = {
    "cd app && sudo -E npm i -g nx@21.5.0 @a/b@^2 2>&1 | tail -3": "npm:nx@21.5.0 npm:@a/b@^2",
    "npm install --prefix web \\\n  nx@21 alias@npm:left-pad@1.3.0 # not-this": "npm:nx@21.x npm:left-pad@1.3.0",
    "npx -y postmark-mcp@latest serve": "npm:postmark-mcp@latest",
    "npx -p typescript@5.4.2 tsc -p .": "npm:typescript@5.4.2",
    "pnpm --filter web add -w -D vite; pnpm dlx cowsay hi": "npm:vite@ npm:cowsay@",
    "yarn workspace web add react && yarn global add serve@14.2.1": "npm:react@ npm:serve@14.2.1",
    "npm create vite@6.0.0 app": "npm:create-vite@6.0.0",
    "CI=1 .venv/bin/python3.12 -m pip install -r r.txt 'A_b[x]>=1,<2' c==2.0": "pypi:a-b@>=1,<2 pypi:c@2.0",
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
    "echo npm install x; git commit -m 'pip install y'; npm run build; npm ci; go test ./...": "",
    "pip install -e . ./a.whl -i https://user:secret@index.example/simple git+https://token@git.example/a": "",
}


@pytest.mark.parametrize(("command", "expected"), COMMANDS.items())
def test_commands(command, expected):
    assert [f"{found.key}@{found.version}" for found in package_components(command)] == expected.split()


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
