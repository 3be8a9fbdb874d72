# Add these jobs to the pipeline, and turn on "Pipelines must succeed".
#
# Variables: APEPORTAL_PACKAGE (what pip installs, pinned), APEPORTAL_URL (the portal), APEPORTAL_TOKEN,
#            APEPORTAL_TO (where the laptops upload: a registry, or the portal again),
#            APEPORTAL_REGISTRY_USER and APEPORTAL_REGISTRY_SECRET if it is a registry, and APEPORTAL_SIGNING_KEY.
#            Limit the key to the environment "apeportal", so that the jobs that run a branch's code do not get it.
#
# A branch can edit .gitlab-ci.yml, and so reach the key. Keep the pipeline's file in another, protected project, and
# name it under Settings > CI/CD > General pipelines > CI/CD configuration file.
.apeportal:
  image: python:3.12
  stage: test
  inherit:
    default: false
  variables:
    GIT_DEPTH: "0"
  before_script:
    - pip install --quiet "$APEPORTAL_PACKAGE"

apeportal-attest:
  extends: .apeportal
  environment:
    name: apeportal
    action: prepare
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE == "push"
  script:
    # The author is named as the person who oversaw the agent, unless they are a bot. Without --reviewer, every change
    # waits for a sign-off.
    - |
      git fetch --quiet origin '+refs/notes/apeportal/*:refs/notes/apeportal/*'
      base=${CI_MERGE_REQUEST_DIFF_BASE_SHA:-$CI_COMMIT_BEFORE_SHA}
      head=${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-$CI_COMMIT_SHA}
      # On the default branch, a squash is traced to its merge request by the reference in the message.
      number=$(git log -1 --format=%B "$head" | sed -n 's/^See merge request .*!\([0-9][0-9]*\)$/\1/p' | tail -n 1)
      if [ -z "${CI_MERGE_REQUEST_IID:-}" ] && [ -n "$number" ]; then
        git fetch --quiet origin "refs/merge-requests/$number/head"
        head=$(git rev-parse FETCH_HEAD)
      fi
      owner=$(git log -1 --no-merges --format=%ae "$base..$head")
      apeportal attest --commit "$CI_COMMIT_SHA" --from-range "$base..$head" --or-no-agent \
        --repository "$CI_PROJECT_URL" --owner "$owner" --reviewer "$owner"

apeportal-gate:
  extends: .apeportal
  needs: [apeportal-attest]
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    # Evidence in a registry reaches the portal at its next sync. After a sign-off, retry this job.
    - |
      for attempt in 1 2 3 4 5 6; do
        { apeportal gate "$CI_COMMIT_SHA" --repository "$CI_PROJECT_URL" --url "$APEPORTAL_URL" || true; } |
          grep -E 'no-evidence|log-missing' >/dev/null || break
        sleep 20
      done
      apeportal gate "$CI_COMMIT_SHA" --repository "$CI_PROJECT_URL" --url "$APEPORTAL_URL" --wait 300
