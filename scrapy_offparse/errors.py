"""The exceptions that a spider can see."""


class OffparseError(Exception):
    """Base of every error from scrapy-offparse. Raised as itself for a wrong set-up."""


class WorkerCrashed(OffparseError):
    """A worker process died twice on the same job."""


class WorkerTimeout(OffparseError):
    """A job ran for longer than ``OFFPARSE_TIMEOUT``, so its worker was killed."""


class TransferError(OffparseError):
    """Work that was told to run in a worker process needs something that can't go there."""
