"""Tokens in their providers' shapes, made of seeded random characters. None is real."""

import random
import re
import string

ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "h": "0123456789abcdef",
    "l": string.ascii_lowercase + string.digits,
    "u": string.ascii_uppercase + "234567",
    "d": string.digits,
}
# `<a22>` stands for 22 characters of that alphabet.
COMMON = {
    "Anthropic": "sk-ant-api03-<a93>AA",
    "AWS": "AKIA<u16>",
    "Azure storage": "<a76>+ASt<a6>==",
    "Databricks": "dapi<h32>",
    "DigitalOcean": "dop_v1_<h64>",
    "Doppler": "dp.pt.<a43>",
    "GitHub": "ghp_<a36>",
    "GitLab": "glpat-<a20>",
    "Google": "AIza<a35>",
    "Grafana": "glsa_<a32>_<h8>",
    "Groq": "gsk_<a52>",
    "Linear": "lin_api_<a40>",
    "npm": "npm_<a36>",
    "Postman": "PMAK-<h24>-<h34>",
    "SendGrid": "SG.<a22>.<a43>",
    "Shopify": "shpat_<h32>",
    "Slack": "xoxb-<d12>-<d12>-<a24>",
    "Stripe": "sk_live_<a24>",
    "Vault": "hvs.<a95>",
    "xAI": "xai-<a80>",
}
RARER = {
    "Adobe": "p8e-<a32>",
    "Artifactory": "AKCp<a69>",
    "Brevo": "xkeysib-<h64>-<a16>",
    "Buildkite": "bkua_<h40>",
    "CircleCI": "CCIPAT_<a22>_<h40>",
    "Clojars": "CLOJARS_<l60>",
    "Duffel": "duffel_live_<a43>",
    "Dynatrace": "dt0c01.<u24>.<u64>",
    "EasyPost": "EZAK<a54>",
    "Figma": "figd_<a40>",
    "Fly.io": "fo1_<a43>",
    "Frame.io": "fio-u-<a64>",
    "Heroku": "HRKU-AA<a58>",
    "LangSmith": "lsv2_pt_<h32>_<h10>",
    "NVIDIA": "nvapi-<a64>",
    "PlanetScale": "pscale_tkn_<a43>",
    "Prefect": "pnu_<a36>",
    "Pulumi": "pul-<h40>",
    "ReadMe": "rdme_<l70>",
    "Render": "rnd_<a28>",
    "RubyGems": "rubygems_<h48>",
    "Shippo": "shippo_live_<h40>",
    "Sourcegraph": "sgp_<h16>_<h40>",
    "Square": "sq0atp-<a22>",
    "Tavily": "tvly-<a32>",
}


def made_up(shape, seed=0):
    chance = random.Random(f"{shape} {seed}")
    return re.sub(r"<(\w)(\d+)>", lambda part: "".join(chance.choices(ALPHABETS[part[1]], k=int(part[2]))), shape)
