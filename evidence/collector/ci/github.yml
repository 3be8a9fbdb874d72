# Save as .github/workflows/apeportal.yml, and make the "gate" job a required check.
#
# In a public repository, GitHub blocks pull_request_target until an Actions policy allows that event, under
# Settings > Actions > Policies. Until then the check never reports, and nothing can be merged.
#
# Variables: APEPORTAL_PACKAGE: apeportal-collector @ git+URL@COMMIT#subdirectory=packages/collector
#            APEPORTAL_URL: the portal, ending in /w/NAME for a workspace other than the default
#            APEPORTAL_TO: only if the laptops upload to a registry, with APEPORTAL_REGISTRY_USER
#
# The jobs show the portal their OIDC token, and need no secret. Make an environment "apeportal" that only the default
# branch may use. Then, on the portal:
#
#   apeportal trust identity --name NAME --issuer https://token.actions.githubusercontent.com --source-repository URL \
#     --workflow .github/workflows/apeportal.yml@refs/heads/main --environment apeportal
#
# Optional secrets of that environment. As the repository's, any branch's workflow could read them.
#            APEPORTAL_REGISTRY_SECRET: for a registry
#            APEPORTAL_FORK_TOKEN: for private forks. It must be able to read this repository and those.
#            APEPORTAL_SIGNING_KEY: a key, in place of the identity. It goes with a collector's APEPORTAL_TOKEN, which
#            is the repository's secret, so that a merge queue can ask the gate.
#
# pull_request_target runs this file as the default branch has it. Never add a step that runs a pull request's code.
name: apeportal
on:
  pull_request_target:
    # An edit can change the base branch, and so bring in commits that the last run did not see.
    types: [opened, synchronize, reopened, edited, closed]
  merge_group:
permissions:
  contents: read
  id-token: write
  pull-requests: read
env:
  APEPORTAL_PACKAGE: ${{ vars.APEPORTAL_PACKAGE }}
  REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
  HEAD: ${{ github.event.pull_request.head.sha }}
jobs:
  attest:
    # A merge queue runs this file as the queued changes have it, so it never signs.
    if: github.event_name == 'pull_request_target' && (github.event.action != 'closed' || github.event.pull_request.merged)
    runs-on: ubuntu-latest
    environment: apeportal
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          token: ${{ secrets.APEPORTAL_FORK_TOKEN || github.token }}
      - name: Install the collector
        run: |
          if ! grep -qE '@[0-9a-f]{40}|#sha256=|==' <<< "$APEPORTAL_PACKAGE"; then
            echo "::error::This job signs, so APEPORTAL_PACKAGE must name a full commit id, a digest or a version."
            exit 1
          fi
          pipx install "$APEPORTAL_PACKAGE"
      - name: Sign the bindings
        env:
          APEPORTAL_SIGNING_KEY: ${{ secrets.APEPORTAL_SIGNING_KEY }}
          APEPORTAL_URL: ${{ vars.APEPORTAL_URL }}
          APEPORTAL_TO: ${{ vars.APEPORTAL_TO || vars.APEPORTAL_URL }}
          APEPORTAL_TOKEN: ${{ secrets.APEPORTAL_TOKEN }}
          APEPORTAL_REGISTRY_USER: ${{ vars.APEPORTAL_REGISTRY_USER }}
          APEPORTAL_REGISTRY_SECRET: ${{ secrets.APEPORTAL_REGISTRY_SECRET }}
          APEPORTAL_FORGE_TOKEN: ${{ github.token }}
          API: ${{ github.api_url }}/repos/${{ github.repository }}
          NUMBER: ${{ github.event.pull_request.number }}
          BASE: ${{ github.event.pull_request.base.sha }}
          # A merge, squash or rebase makes a new commit, which gets evidence of its own.
          COMMIT: ${{ github.event.pull_request.merged && github.event.pull_request.merge_commit_sha || github.event.pull_request.head.sha }}
          FORK: ${{ github.event.pull_request.head.repo.full_name != github.repository && github.event.pull_request.head.repo.clone_url || '' }}
          LOGIN: ${{ github.event.pull_request.user.login }}
        run: |
          git fetch --quiet origin "refs/pull/$NUMBER/head" "$COMMIT" '+refs/notes/apeportal/*:refs/notes/apeportal/*'
          if [ -n "$FORK" ] && ! git fetch --quiet "$FORK" '+refs/notes/apeportal/*:refs/notes/apeportal/fork-*'; then
            echo "::error::The fork's bindings cannot be read. A private fork needs the secret APEPORTAL_FORK_TOKEN."
            exit 1
          fi

          # The owner is named by login and by address, so that the portal knows them by either and refuses their sign-off.
          # They count as a reviewer only of sessions that they attended. Without any reviewer, a change waits for a sign-off.
          owner="@$LOGIN <$(git log -1 --no-merges --format=%ae "$BASE..$HEAD")>"
          set -- --or-no-agent --repository "$REPOSITORY" --pull-request "$REPOSITORY/pull/$NUMBER" --owner "$owner" --reviewer "$owner"
          if [ "$COMMIT" = "$HEAD" ]; then
            apeportal attest --commit "$HEAD" --from-range "$BASE..$HEAD" "$@"
            exit
          fi

          approvers=$(apeportal ci approvers github "$API" "$NUMBER" "$COMMIT")
          for approver in $approvers; do set -- "$@" --reviewer "$approver"; done
          apeportal attest --commit "$COMMIT" --from-range "$BASE..$HEAD" "$@"
          # A release needs evidence for each of its commits.
          commits=$(apeportal ci commits "$BASE..$HEAD" "$COMMIT")
          for commit in $commits; do apeportal attest --commit "$commit" "$@"; done
  gate:
    needs: attest
    # A skipped job would count as passed, so this one runs even when attest has failed.
    if: always()
    runs-on: ubuntu-latest
    steps:
      - if: github.event_name == 'merge_group'
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
      - run: pipx install "$APEPORTAL_PACKAGE"
      - name: Ask the gate
        env:
          APEPORTAL_URL: ${{ vars.APEPORTAL_URL }}
          APEPORTAL_TOKEN: ${{ secrets.APEPORTAL_TOKEN }}
          QUEUE: ${{ github.event.merge_group.head_ref }}
          ATTESTED: ${{ needs.attest.result }}
        # Evidence in a registry reaches the portal at its next sync. After a sign-off, run this job again.
        run: |
          if [ "$ATTESTED" = failure ] || [ "$ATTESTED" = cancelled ]; then
            echo "::error::The job attest did not succeed. Earlier evidence may be for fewer commits."
            exit 1
          fi
          # A queue's own commit has no evidence until it is merged, so the gate is asked about the pull requests in it.
          heads=$HEAD
          if [ -n "$QUEUE" ]; then heads=$(apeportal ci queued "$QUEUE"); fi
          for head in $heads; do
            for _ in 1 2 3 4 5 6; do
              { apeportal gate "$head" --repository "$REPOSITORY" --url "$APEPORTAL_URL" || true; } |
                grep -E 'no-evidence|log-missing' >/dev/null || break
              sleep 20
            done
            apeportal gate "$head" --repository "$REPOSITORY" --url "$APEPORTAL_URL" --wait 300
          done
