# Add this to the pipeline, and turn on "Pipelines must succeed". The jobs need the stage "test".
#
# Variables: APEPORTAL_PACKAGE: apeportal-collector @ git+URL@COMMIT#subdirectory=packages/collector
#            APEPORTAL_URL: the portal, ending in /w/NAME for a workspace other than the default
# Optional:  APEPORTAL_TO: a registry that the laptops upload to, with APEPORTAL_REGISTRY_USER and APEPORTAL_REGISTRY_SECRET
#            APEPORTAL_FORGE_TOKEN: scope read_api. Without it, a merge's evidence lacks its approvers and a fork's sessions.
#            APEPORTAL_SIGNING_KEY and a collector's APEPORTAL_TOKEN, in place of the identity. Limit the key to the
#            environment "apeportal", so that the project's other jobs do not get it.
#
# The jobs show the portal their OIDC token, and need no secret. On the portal:
#
#   apeportal trust identity --name NAME --issuer https://gitlab.com --source-repository URL --environment apeportal
#
# A branch can edit .gitlab-ci.yml, so the portal refuses to sign for a merge request that runs it. Keep the pipeline's file
# in another, protected project, and name it under Settings > CI/CD > General pipelines > CI/CD configuration file.
# Or, if whoever can push a branch may also sign, add --workflow '.gitlab-ci.yml@refs/*' to the command.
#
# A fork's own pipeline cannot sign, and its owner decides what it runs. Before a merge, a member runs the pipeline in this
# project, from the merge request's Pipelines tab. A private fork must have this project on its job token allowlist.

# "Pipelines must succeed" looks only at the merge request's pipeline. Without these rules your own jobs would stay in the
# branch's pipeline, and a merge request could be merged while they fail. If you have `workflow: rules`, put the first two
# at their top. A job of yours with `rules` or `only` of its own must also match merge requests.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS && $CI_COMMIT_REF_PROTECTED != "true"
      when: never
    - when: always

.apeportal:
  image: python:3.13
  stage: test
  needs: []
  inherit:
    default: false
  variables:
    GIT_DEPTH: "0"
  id_tokens:
    APEPORTAL_ID_TOKEN:
      aud: $APEPORTAL_URL
  before_script:
    - |
      if ! echo "$APEPORTAL_PACKAGE" | grep -qE '@[0-9a-f]{40}|#sha256=|=='; then
        echo "APEPORTAL_PACKAGE must name a full commit id, a digest or a version. In a fork, ask a member to run the pipeline."
        exit 1
      fi
      pip install --quiet "$APEPORTAL_PACKAGE"
      export APEPORTAL_TO="${APEPORTAL_TO:-$APEPORTAL_URL}"
    - |
      fetch_fork() {
        # shellcheck disable=SC2016
        git -c credential.helper='!f() { echo username=gitlab-ci-token; echo "password=$CI_JOB_TOKEN"; }; f' \
          fetch --quiet "$1" '+refs/notes/apeportal/*:refs/notes/apeportal/fork-*'
      }

.apeportal-signing:
  extends: .apeportal
  environment:
    name: apeportal
    action: prepare

apeportal-attest:
  extends: .apeportal-signing
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - |
      git fetch --quiet origin '+refs/notes/apeportal/*:refs/notes/apeportal/*'
      if [ "${CI_MERGE_REQUEST_SOURCE_PROJECT_URL:-$CI_PROJECT_URL}" != "$CI_PROJECT_URL" ]; then
        fetch_fork "$CI_MERGE_REQUEST_SOURCE_PROJECT_URL.git"
      fi
      # With merged results or a merge train, CI_COMMIT_SHA is a temporary merge.
      head=${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-$CI_COMMIT_SHA}
      range=$CI_MERGE_REQUEST_DIFF_BASE_SHA..$head
      # The author counts as a reviewer only of sessions that they attended. Without any, a change waits for a sign-off.
      owner=$(git log -1 --no-merges --format=%ae "$range")
      apeportal attest --commit "$head" --from-range "$range" --or-no-agent --owner "$owner" --reviewer "$owner" \
        --repository "$CI_PROJECT_URL" --pull-request "$CI_PROJECT_URL/-/merge_requests/$CI_MERGE_REQUEST_IID"

apeportal-gate:
  extends: .apeportal
  needs: [apeportal-attest]
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    # Evidence in a registry reaches the portal at its next sync. After a sign-off, retry this job.
    - |
      head=${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-$CI_COMMIT_SHA}
      for _ in 1 2 3 4 5 6; do
        { apeportal gate "$head" --repository "$CI_PROJECT_URL" --url "$APEPORTAL_URL" || true; } |
          grep -E 'no-evidence|log-missing' >/dev/null || break
        sleep 20
      done
      apeportal gate "$head" --repository "$CI_PROJECT_URL" --url "$APEPORTAL_URL" --wait 300

# A merge, squash or rebase makes new commits, and a release needs evidence for each.
apeportal-merged:
  extends: .apeportal-signing
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BEFORE_SHA !~ /^0+$/
  script:
    - |
      git fetch --quiet origin '+refs/notes/apeportal/*:refs/notes/apeportal/*'
      base=$CI_COMMIT_BEFORE_SHA
      head=$CI_COMMIT_SHA
      set -- --or-no-agent --repository "$CI_PROJECT_URL"
      # A squash is traced to its merge request by the reference in the message.
      number=$(git log -1 --format=%B "$head" | sed -n 's/^See merge request .*!\([0-9][0-9]*\)$/\1/p' | tail -n 1)
      if [ -n "$number" ]; then
        git fetch --quiet origin "refs/merge-requests/$number/head"
        head=$(git rev-parse FETCH_HEAD)
        set -- "$@" --pull-request "$CI_PROJECT_URL/-/merge_requests/$number"
      fi
      if [ -n "$number" ] && [ -n "${APEPORTAL_FORGE_TOKEN:-}" ]; then
        api=$CI_API_V4_URL/projects/$CI_PROJECT_ID
        approvers=$(apeportal ci approvers gitlab "$api" "$number" "$CI_COMMIT_SHA")
        for approver in $approvers; do set -- "$@" --reviewer "$approver"; done
        fork=$(apeportal ci fork "$api" "$number")
        if [ -n "$fork" ]; then fetch_fork "$fork"; fi
      fi
      owner=$(git log -1 --no-merges --format=%ae "$base..$head")
      set -- "$@" --owner "$owner" --reviewer "$owner"
      kept=$(apeportal ci commits "$base..$head" "$CI_COMMIT_SHA")
      for commit in $(git rev-list "$base..$CI_COMMIT_SHA"); do
        if echo "$kept" | grep -qx "$commit"; then
          apeportal attest --commit "$commit" "$@"
        elif [ "$commit" != "$head" ] || [ "$commit" = "$CI_COMMIT_SHA" ]; then
          apeportal attest --commit "$commit" --from-range "$base..$head" "$@"
        fi
      done

# Protect the tags: a tag's pipeline runs whatever its commit says.
apeportal-history:
  extends: .apeportal-signing
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE == "push"
    - if: $CI_COMMIT_TAG && $CI_COMMIT_REF_PROTECTED == "true"
  script:
    - |
      git fetch --quiet --tags origin "+refs/heads/$CI_DEFAULT_BRANCH:refs/remotes/origin/$CI_DEFAULT_BRANCH"
      apeportal history --repository "$CI_PROJECT_URL" --branch "$CI_DEFAULT_BRANCH" --url "$APEPORTAL_URL"

# To record a deployment, trust the identity `--for process --for build`. Extend this in a job that `needs` the one that
# deploys, with the variables ENVIRONMENT and SUBJECT: an artifact's digest, or $CI_COMMIT_SHA.
.apeportal-deployed:
  extends: .apeportal-signing
  script:
    - apeportal deployed "$ENVIRONMENT" "$SUBJECT" --repository "$CI_PROJECT_URL"
