"""What a worker needs to know, in a form that passes through the environment."""

from pathlib import Path

from pydantic import BaseModel, Field

VARIABLE = "STARCAST_WORKER_CONFIG"


class Config(BaseModel, frozen=True):
    model: Path
    db: Path
    token: str = Field(repr=False)
    public_token: str | None = Field(None, repr=False)
