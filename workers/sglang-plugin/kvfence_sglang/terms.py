"""Reads the gateway's terms from a request."""

import functools
import logging

import msgspec
from sglang.srt.managers.req import Req

from kvfence_cache.messages import TERMS_FIELD, Terms

logger = logging.getLogger(__name__)

_decode_terms = msgspec.json.Decoder(Terms).decode


def has_terms(request: Req) -> bool:
    return TERMS_FIELD in (request.sampling_params.custom_params or ())


def terms_of(request: Req) -> Terms:
    """Never raises, since that would end the scheduler. Bad terms keep and share nothing."""
    try:
        return _decode_terms(request.sampling_params.custom_params[TERMS_FIELD])
    except Exception as error:
        # The error's own text could quote the request.
        _warn_once(type(error).__name__)
        return Terms()


@functools.cache
def _warn_once(kind: str) -> None:
    logger.warning("A request has bad kvfence terms (%s).", kind)
