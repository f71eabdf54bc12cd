"""The headers and statuses that apkjury adds to Flower's fleet API."""

from http import HTTPStatus

VERSION_HEADER = "apkjury-version"
SESSION_HEADER = "apkjury-session"
"""Chosen anew by a site each time it arrives, so that only its latest connection is heard."""

POLL_SECONDS = 10.0
"""How long the coordinator holds a site's call open when it has nothing to ask."""

UNSIGNED = HTTPStatus.UNAUTHORIZED  # Flower's own: a bad signature, clock or node number
UNINVITED = HTTPStatus.FORBIDDEN
REVOKED = HTTPStatus.GONE
OTHER_VERSION = HTTPStatus.UPGRADE_REQUIRED
NOT_IN_THIS_RUN = HTTPStatus.LOCKED
REPLACED = HTTPStatus.CONFLICT
ARRIVE_AGAIN = HTTPStatus.PRECONDITION_FAILED
TOO_LARGE = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
