# Save as .github/workflows/apeportal.yml, and make the "gate" job a required check.
#
# Variables: APEPORTAL_PACKAGE (what pip installs, pinned), APEPORTAL_URL (the portal),
#            APEPORTAL_TO (where the laptops upload: a registry, or the portal again), APEPORTAL_REGISTRY_USER.
# Secrets:   APEPORTAL_SIGNING_KEY, APEPORTAL_TOKEN, APEPORTAL_REGISTRY_SECRET. Keep them in an environment named
#            "apeportal" that only the default branch may use, or any branch's workflow could read them.
#
# pull_request_target runs this file as the default branch has it. Never add a step that runs a pull request's code.
name: apeportal
on:
  pull_request_target:
    types: [opened, synchronize, reopened, closed]
permissions:
  contents: read
env:
  APEPORTAL_PACKAGE: ${{ vars.APEPORTAL_PACKAGE }}
  REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
  HEAD: ${{ github.event.pull_request.head.sha }}
jobs:
  attest:
    if: github.event.action != 'closed' || github.event.pull_request.merged
    runs-on: ubuntu-latest
    environment: apeportal
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: pipx install "$APEPORTAL_PACKAGE"
      - name: Sign the bindings
        env:
          APEPORTAL_SIGNING_KEY: ${{ secrets.APEPORTAL_SIGNING_KEY }}
          APEPORTAL_TO: ${{ vars.APEPORTAL_TO }}
          APEPORTAL_TOKEN: ${{ secrets.APEPORTAL_TOKEN }}
          APEPORTAL_REGISTRY_USER: ${{ vars.APEPORTAL_REGISTRY_USER }}
          APEPORTAL_REGISTRY_SECRET: ${{ secrets.APEPORTAL_REGISTRY_SECRET }}
          NUMBER: ${{ github.event.pull_request.number }}
          BASE: ${{ github.event.pull_request.base.sha }}
          # A merge, squash or rebase makes a new commit, which gets evidence of its own.
          COMMIT: ${{ github.event.pull_request.merged && github.event.pull_request.merge_commit_sha || github.event.pull_request.head.sha }}
          SOURCE: ${{ github.event.pull_request.head.repo.clone_url }}
          LOGIN: ${{ github.event.pull_request.user.login }}
        # The owner is named by login and by address, so that the portal knows them by either and refuses their sign-off.
        # They are also named as the person who oversaw the agent, unless they are a bot. Without --reviewer, every
        # change waits for a sign-off.
        run: |
          git fetch --quiet origin "refs/pull/$NUMBER/head" "$COMMIT"
          git fetch --quiet "${SOURCE:-origin}" '+refs/notes/apeportal/*:refs/notes/apeportal/*'
          owner="@$LOGIN <$(git log -1 --no-merges --format=%ae "$BASE..$HEAD")>"
          apeportal attest --commit "$COMMIT" --from-range "$BASE..$HEAD" --or-no-agent \
            --repository "$REPOSITORY" --owner "$owner" --reviewer "$owner"
  gate:
    needs: attest
    # A skipped job would count as passed, so this one runs even when attest has failed.
    if: always()
    runs-on: ubuntu-latest
    environment: apeportal
    steps:
      - run: pipx install "$APEPORTAL_PACKAGE"
      - name: Ask the gate
        env:
          APEPORTAL_URL: ${{ vars.APEPORTAL_URL }}
          APEPORTAL_TOKEN: ${{ secrets.APEPORTAL_TOKEN }}
        # Evidence in a registry reaches the portal at its next sync. After a sign-off, run this job again.
        run: |
          for attempt in 1 2 3 4 5 6; do
            apeportal gate "$HEAD" --repository "$REPOSITORY" --url "$APEPORTAL_URL" |
              grep -E 'no-evidence|log-missing' >/dev/null || break
            sleep 20
          done
          apeportal gate "$HEAD" --repository "$REPOSITORY" --url "$APEPORTAL_URL" --wait 300
