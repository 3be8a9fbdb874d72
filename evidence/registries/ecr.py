"""Amazon ECR, whose passwords last twelve hours. An access key lasts, so it is exchanged for one when needed."""

import botocore.config
import botocore.session
from botocore.exceptions import BotoCoreError, ClientError

from apeportal.errors import Forbidden, Unavailable
from evidence.registries.http import ATTEMPTS
from evidence.registries.protocol import Credentials


def authorization(region: str, key: Credentials) -> str:
    """An Authorization header with a fresh password."""
    config = botocore.config.Config(retries={"mode": "standard", "total_max_attempts": ATTEMPTS}, connect_timeout=10)
    try:
        client = botocore.session.get_session().create_client(
            "ecr", region_name=region, aws_access_key_id=key.user, aws_secret_access_key=key.secret, config=config
        )
        return f"Basic {client.get_authorization_token()['authorizationData'][0]['authorizationToken']}"
    except ClientError as error:
        refusal = Forbidden if error.response["ResponseMetadata"]["HTTPStatusCode"] < 500 else Unavailable
        code = error.response["Error"].get("Code", "")
        raise refusal(f"ECR refused this access key ({code}). It needs ecr:GetAuthorizationToken.") from None
    except BotoCoreError as error:
        raise Unavailable(f"ECR cannot be reached: {error}") from None
