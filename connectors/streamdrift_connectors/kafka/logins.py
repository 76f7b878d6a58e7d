"""What each SASL mechanism needs. A client would otherwise find it lacking only as a timeout, after connecting."""

from importlib.util import find_spec

from streamdrift.core.errors import MissingExtraError, SettingsError, require
from streamdrift_connectors.kafka.endpoint import Endpoint

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "GSSAPI", "OAUTHBEARER", "AWS_MSK_IAM")
TOKEN_ENDPOINT = "sasl_oauthbearer_token_endpoint_url"

_PASSWORD = ("sasl_plain_username", "sasl_plain_password")
_CLIENT_CREDENTIALS = (TOKEN_ENDPOINT, "sasl_oauthbearer_client_id", "sasl_oauthbearer_client_secret")
# With one of these, librdkafka comes by its token in another way, and checks the options for that itself.
_OTHER_TOKENS = (
    "enable_sasl_oauthbearer_unsecure_jwt",
    "sasl_oauthbearer_metadata_authentication_type",
    "sasl_oauthbearer_grant_type",
    "sasl_oauthbearer_assertion_file",
    "sasl_oauthbearer_assertion_private_key_file",
    "sasl_oauthbearer_assertion_private_key_pem",
)


def check_mechanism(topic: Endpoint) -> None:
    """Raises SettingsError unless the topic's client can speak its mechanism here."""
    mechanism, python = topic.mechanism, topic.client == "kafka-python"
    if mechanism == "OAUTHBEARER" and python and "sasl_oauth_token_provider" not in topic.options:
        raise SettingsError(
            'kafka-python cannot fetch tokens for SASL OAUTHBEARER. Install the extra "confluent", and give '
            f"--kafka-client confluent with the Kafka options {', '.join(_CLIENT_CREDENTIALS)}."
        )
    if mechanism == "AWS_MSK_IAM" and not python:
        raise SettingsError("The confluent client has no SASL AWS_MSK_IAM. Give --kafka-client kafka-python.")
    if mechanism == "AWS_MSK_IAM" and topic.options["security_protocol"] != "SASL_SSL":
        raise SettingsError("SASL AWS_MSK_IAM works only over TLS. Set the Kafka option security_protocol to SASL_SSL.")
    if mechanism == "AWS_MSK_IAM":
        require("botocore", "aws")
    if mechanism == "GSSAPI" and python and not find_spec("gssapi"):
        raise MissingExtraError("SASL GSSAPI needs gssapi, which is not installed. Run: pip install gssapi")


def check_credentials(topic: Endpoint) -> None:
    """Raises SettingsError if this machine has none. It may ask their issuer, so it is for the moment of connecting."""
    if topic.mechanism == "AWS_MSK_IAM":
        _check_aws()
    if topic.mechanism == "GSSAPI" and topic.client == "kafka-python":
        _check_kerberos()


def lacking(topic: Endpoint) -> list[str]:
    """The options that the login needs and does not have."""
    needed: tuple[str, ...] = ()
    if (topic.mechanism or "").startswith(("PLAIN", "SCRAM")):
        needed = _PASSWORD
    elif topic.mechanism == "OAUTHBEARER" and topic.client == "confluent":
        needed = () if any(name in topic.options for name in _OTHER_TOKENS) else _CLIENT_CREDENTIALS
    return [name for name in needed if not topic.options.get(name)]


def _check_aws() -> None:
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        session = Session()
        if not session.get_config_variable("region"):
            raise SettingsError("SASL AWS_MSK_IAM needs the cluster's region. Set AWS_DEFAULT_REGION.")
        if session.get_credentials() is None:
            raise SettingsError(
                "SASL AWS_MSK_IAM found no AWS credentials. Run under a role, or set AWS_PROFILE, or "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
    except BotoCoreError as error:
        raise SettingsError(f"SASL AWS_MSK_IAM cannot use the AWS settings ({error}). Correct them.") from None


def _check_kerberos() -> None:
    import gssapi

    try:
        gssapi.Credentials(usage="initiate").inquire()
    except gssapi.exceptions.GSSError as error:
        raise SettingsError(
            f"SASL GSSAPI has no Kerberos ticket ({error}). Run kinit, or name a keytab in KRB5_CLIENT_KTNAME."
        ) from None
