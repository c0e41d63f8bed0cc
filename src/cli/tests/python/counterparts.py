"""An SMTP server and a webhook endpoint that quorun's authors did not write.

usage: counterparts.py HOST SECRET. Each mail, and each request whose signature holds, is printed as a line of JSON.
"""

import email
import email.policy
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult, Envelope, LoginPassword
from standardwebhooks import Webhook, WebhookVerificationError

HOST, SECRET = sys.argv[1:]


def show(**fields: Any) -> None:
    sys.stdout.write(json.dumps(fields) + "\n")
    sys.stdout.flush()


class Mailbox:
    greylisted = False

    async def handle_DATA(self, _server: Any, _session: Any, envelope: Envelope) -> str:
        if not self.greylisted:
            self.greylisted = True
            return "451 try again later"
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        body = mail.get_body()
        show(
            to=envelope.rcpt_tos,
            headers=sorted(name.lower() for name in mail),
            subject=mail["subject"],
            type=body.get_content_type(),
            text=body.get_content(),
            attached={part.get_filename(): part.get_payload(decode=True).hex() for part in mail.iter_attachments()},
        )
        return "250 OK"


def log_in(_server: Any, _session: Any, _envelope: Any, _mechanism: str, given: LoginPassword) -> AuthResult:
    return AuthResult(success=(given.login, given.password) == (b"batch", b"s3cret"), handled=False)


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        try:
            show(verified=Webhook(SECRET).verify(body, dict(self.headers)), key=self.headers["idempotency-key"])
            self.send_response(204)
        except WebhookVerificationError:
            self.send_response(400)
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


Controller(Mailbox(), hostname=HOST, port=2525, authenticator=log_in, auth_require_tls=False).start()
server = HTTPServer((HOST, 8080), Endpoint)
show(ready=True)
server.serve_forever()
