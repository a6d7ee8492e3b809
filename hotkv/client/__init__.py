"""The Python client. Importing it loads redis-py, and neither the server nor any provider's SDK."""

from hotkv.client.clients import AsyncClient, Client
from hotkv.client.failures import BudgetExceeded, Unavailable
from hotkv.client.results import Answer, AsyncAnswer, Usage

__all__ = ["Answer", "AsyncAnswer", "AsyncClient", "BudgetExceeded", "Client", "Unavailable", "Usage"]
