# Save as .github/workflows/apeportal-releases.yml, beside the workflow of `apeportal hook ci github`, whose variables and
# secrets it uses. Name your default branch below. Protect the tags with a ruleset, and let the environment "apeportal"
# be used by those tags too: a tag runs this file as its own commit has it.
#
# On the portal, name this file by its whole address, so that it also counts when another workflow calls it:
#
#   apeportal trust identity --name NAME --issuer https://token.actions.githubusercontent.com --source-repository URL \
#     --workflow URL/.github/workflows/apeportal-releases.yml@refs/heads/main --environment apeportal --for process --for build
#
# Repeat that under another name, with @refs/tags/v* for the ref.
#
# To record a deployment, which needs `--for build`, add this job after the one that deploys:
#
#   deployed:
#     needs: deploy
#     permissions: {contents: read, id-token: write}
#     uses: ./.github/workflows/apeportal-releases.yml
#     with: {environment: production, subject: "sha256:DIGEST"}
#     secrets: inherit
name: apeportal releases
on:
  push:
    branches: [main]
    tags: ["v*"]
  workflow_call:
    inputs:
      environment: {type: string, required: true}
      subject: {type: string, required: true, description: A commit id or an artifact's digest}
permissions:
  contents: read
  id-token: write
jobs:
  sign:
    runs-on: ubuntu-latest
    environment: apeportal
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
      - run: pipx install "$APEPORTAL_PACKAGE"
        env:
          APEPORTAL_PACKAGE: ${{ vars.APEPORTAL_PACKAGE }}
      - name: Sign the history, and the deployment if there is one
        env:
          APEPORTAL_SIGNING_KEY: ${{ secrets.APEPORTAL_SIGNING_KEY }}
          APEPORTAL_URL: ${{ vars.APEPORTAL_URL }}
          APEPORTAL_TO: ${{ vars.APEPORTAL_TO || vars.APEPORTAL_URL }}
          APEPORTAL_TOKEN: ${{ secrets.APEPORTAL_TOKEN }}
          APEPORTAL_REGISTRY_USER: ${{ vars.APEPORTAL_REGISTRY_USER }}
          APEPORTAL_REGISTRY_SECRET: ${{ secrets.APEPORTAL_REGISTRY_SECRET }}
          REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
          BRANCH: ${{ github.event.repository.default_branch }}
          ENVIRONMENT: ${{ inputs.environment }}
          SUBJECT: ${{ inputs.subject }}
        run: |
          apeportal history --repository "$REPOSITORY" --branch "$BRANCH" --url "$APEPORTAL_URL"
          if [ -n "$ENVIRONMENT$SUBJECT" ]; then apeportal deployed "$ENVIRONMENT" "$SUBJECT" --repository "$REPOSITORY"; fi
