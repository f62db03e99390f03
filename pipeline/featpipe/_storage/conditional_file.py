"""A file that is replaced only if nobody else has written it since it was seen: on S3, by a conditional write."""

from email.utils import parsedate_to_datetime
from typing import Any

from featcore import _files
from featpipe._base import WriteConflictError


class ConditionalFile:
    """Writes a file only if no other writer has since it was read.

    Until it has been read, the file is expected not to exist. Other stores than S3 compare first, then write.
    """

    def __init__(self, location: str) -> None:
        self.location = location
        self.age = 0.0
        """Seconds from its last write to the last read, by the server's own clock. Only S3 tells."""
        self._seen: bytes | None = None
        self._tag: str | None = None
        self._unsure: list[bytes] = []  # writes whose answer was lost
        self._is_s3 = location.startswith(("s3://", "s3a://"))

    def read(self) -> bytes | None:
        self._seen, self._tag = self._fetch()
        return self._seen

    def write(self, content: bytes) -> None:
        self._unsure.append(content)
        if not self._put(content):
            found, tag = self._fetch()
            if found in self._unsure:  # it was this writer that came first
                self._seen, self._tag = found, tag
            if found not in self._unsure or not self._put(content):
                raise WriteConflictError(
                    f"another run has written {self.location}, so this one has not", path=self.location
                )
        self._seen, self._unsure = content, []

    def _put(self, content: bytes) -> bool:
        if not self._is_s3:
            if is_same := self._fetch()[0] == self._seen:
                _files.write_bytes(self.location, content, durable=True)
            return is_same
        condition = {"IfMatch": self._tag} if self._tag else {"IfNoneMatch": "*"}
        try:
            self._tag = self._ask("put_object", Body=content, **condition)["ETag"]
        except OSError as error:
            if _files.http_status(error.__cause__) in (409, 412) or (self._tag and type(error) is FileNotFoundError):
                return False
            raise
        return True

    def _fetch(self) -> tuple[bytes | None, str | None]:
        try:
            # The tag comes first: if the file changes in between, the next write fails, as it should.
            about = self._ask("head_object") if self._is_s3 else {}
            with _files.reporting_outage(self.location):
                content = _files.read_bytes(self.location)
        except FileNotFoundError:
            return None, None
        if now := about.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("date"):
            self.age = (parsedate_to_datetime(now) - about["LastModified"]).total_seconds()
        return content, about.get("ETag")

    def _ask(self, method: str, **arguments: Any) -> dict[str, Any]:
        fs, path = _files.filesystem(self.location)
        bucket, key, _ = fs.split_path(path)
        with _files.reporting_outage(self.location):
            return fs.call_s3(method, fs.s3_additional_kwargs, Bucket=bucket, Key=key, **arguments)
