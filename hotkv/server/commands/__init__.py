"""The whole command table: the families of `hotkv.handlers`, and the commands about the server itself."""

from hotkv.handlers import llmbudget, llmstats, pcache, scache
from hotkv.handlers.command import CommandTable
from hotkv.server.commands import connection, transactions

TABLE = CommandTable([pcache, scache, llmstats, llmbudget, connection, transactions])
