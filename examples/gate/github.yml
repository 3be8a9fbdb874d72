# APEPORTAL_PACKAGE is: apeportal-collector @ git+URL@COMMIT#subdirectory=packages/collector
#
# The job shows the portal its OIDC token, unless the secret APEPORTAL_TOKEN is set. On the portal:
#
#   apeportal trust identity --name NAME --issuer https://token.actions.githubusercontent.com --source-repository URL \
#     --workflow .github/workflows/apeportal.yml --for gate
#
# pull_request_target runs this file from the default branch, so a pull request cannot edit it. It runs none of its code.
# In a public repository, GitHub blocks that event until an Actions policy allows it, under Settings > Actions > Policies.
name: apeportal
on:
  pull_request_target:
    types: [opened, synchronize, reopened, edited] # an edit can change the base branch
  merge_group:
permissions:
  contents: read
  id-token: write
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
      - run: pipx install "$APEPORTAL_PACKAGE"
        env:
          APEPORTAL_PACKAGE: ${{ vars.APEPORTAL_PACKAGE }}
      - name: Ask the gate
        env:
          NUMBER: ${{ github.event.pull_request.number }}
          HEAD: ${{ github.event.pull_request.head.sha }}
          QUEUE: ${{ github.event.merge_group.head_ref }}
          BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
          REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
          PORTAL: ${{ vars.PORTAL }}
          APEPORTAL_TOKEN: ${{ secrets.APEPORTAL_TOKEN }}
        # A queue's own commit has no evidence, so the gate is asked about the pull requests in it.
        run: |
          if [ -n "$QUEUE" ]; then
            heads=$(apeportal ci queued "$QUEUE")
          else
            git fetch --quiet origin "refs/pull/$NUMBER/head"
            heads=$HEAD
          fi
          for head in $heads; do
            # With merge commits, BASE may already hold a pull request that is ahead in the queue.
            if git merge-base --is-ancestor "$head" "$BASE"; then range="$head^..$head"; else range="$BASE..$head"; fi
            apeportal gate --range "$range" --repository "$REPOSITORY" --url "$PORTAL" --wait 900
          done
