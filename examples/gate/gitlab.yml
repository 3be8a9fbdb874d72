# APEPORTAL_PACKAGE is: apeportal-collector @ git+URL@COMMIT#subdirectory=packages/collector
#
# The job shows the portal its OIDC token, unless APEPORTAL_TOKEN is set. On the portal:
#
#   apeportal trust identity --name NAME --issuer https://gitlab.com --source-repository URL --for gate

# "Pipelines must succeed" looks only at the merge request's pipeline. Without these rules your own jobs would stay in the
# branch's pipeline, and a merge request could be merged while they fail. If you have `workflow: rules`, put the first two
# at their top. A job of yours with `rules` or `only` of its own must also match merge requests.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS && $CI_COMMIT_REF_PROTECTED != "true"
      when: never
    - when: always

apeportal:
  image: python:3.13
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
  id_tokens:
    APEPORTAL_ID_TOKEN:
      aud: $PORTAL
  script:
    - pip install "$APEPORTAL_PACKAGE"
    # In a merged-results pipeline, CI_COMMIT_SHA is a temporary merge that has no evidence.
    - >-
      apeportal gate --range "$CI_MERGE_REQUEST_DIFF_BASE_SHA..${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-$CI_COMMIT_SHA}"
      --repository "$CI_MERGE_REQUEST_PROJECT_URL" --url "$PORTAL" --wait 900
