"""librdkafka's mock cluster of three brokers, behind proxies that add TLS and SASL PLAIN.

Usage: kafka_cluster.py CONTROL_PORT CERTIFICATE KEY PASSWORD. Each GET on the control port is one command, such as
/produce/invoices/0/30.
"""

import ctypes
import socket
import ssl
import struct
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import confluent_kafka
from confluent_kafka import Consumer, Producer, TopicPartition

SASL_HANDSHAKE, SASL_AUTHENTICATE = 17, 36
control_port, certificate, key, password = sys.argv[1:]

libraries = Path(confluent_kafka.__file__).parent.parent / "confluent_kafka.libs"
library = ctypes.CDLL(str(next(libraries.glob("librdkafka*"))))
library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
client = ctypes.c_void_p(library.rd_kafka_new(0, None, ctypes.create_string_buffer(512), 512))
cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(client, 3))
brokers = library.rd_kafka_mock_cluster_bootstraps(cluster).decode().split(",")
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(certificate, key)


def read_frame(connection: socket.socket) -> bytes:
    frame = b""
    while len(frame) < (wanted := 4 + (int.from_bytes(frame[:4]) if len(frame) >= 4 else 0)):
        if not (more := connection.recv(wanted - len(frame))):
            raise ConnectionError
        frame += more
    return frame


def serve_connection(outer: socket.socket, broker: str) -> None:
    """The script's own clients come without TLS, and are let through."""
    host, port = broker.split(":")
    try:
        is_trusted = outer.recv(1, socket.MSG_PEEK) != b"\x16"
        outer = outer if is_trusted else tls.wrap_socket(outer, server_side=True)
        with outer, socket.create_connection((host, int(port))) as inner:
            while True:
                request = read_frame(outer)
                api, version = struct.unpack(">hh", request[4:8])
                if api == SASL_HANDSHAKE:
                    body = struct.pack(">hih", 0, 1, 5) + b"PLAIN"
                elif api == SASL_AUTHENTICATE:
                    is_trusted = request.endswith(f"\0scaler\0{password}".encode())
                    body = struct.pack(">hhi", 0 if is_trusted else 58, -1, 0) + bytes(8 if version else 0)
                elif is_trusted or api == 18:
                    inner.sendall(request)
                    outer.sendall(read_frame(inner))
                    continue
                else:
                    return
                outer.sendall(struct.pack(">i", 4 + len(body)) + request[8:12] + body)
    except OSError:
        outer.close()


def serve_proxy(listener: socket.socket, broker: str) -> None:
    while True:
        threading.Thread(target=serve_connection, args=(listener.accept()[0], broker), daemon=True).start()


proxies = []
for number, broker in enumerate(brokers, 1):
    listener = socket.create_server(("127.0.0.1", 0))
    library.rd_kafka_mock_broker_set_host_port(cluster, number, b"localhost", listener.getsockname()[1])
    proxies.append(f"localhost:{listener.getsockname()[1]}")
    threading.Thread(target=serve_proxy, args=(listener, broker), daemon=True).start()


def run(command: list[str]) -> str:
    servers = ",".join(proxies)
    match command:
        case ["topic", topic, partitions]:
            library.rd_kafka_mock_topic_create(cluster, topic.encode(), int(partitions), 1)
        case ["produce", topic, partition, count]:
            producer = Producer({"bootstrap.servers": servers})
            for _ in range(int(count)):
                producer.produce(topic, b"x", partition=int(partition))
            producer.flush()
        case ["commit", group, topic, partition, offset]:
            consumer = Consumer({"bootstrap.servers": servers, "group.id": group})
            consumer.commit(offsets=[TopicPartition(topic, int(partition), int(offset))], asynchronous=False)
            consumer.close()
        case ["leader", topic, partition, broker]:
            library.rd_kafka_mock_partition_set_leader(cluster, topic.encode(), int(partition), int(broker))
        case ["coordinator", group, broker]:
            library.rd_kafka_mock_coordinator_set(cluster, b"group", group.encode(), int(broker))
        case ["down", broker]:
            library.rd_kafka_mock_broker_set_down(cluster, int(broker))
        case ["up", broker]:
            library.rd_kafka_mock_broker_set_up(cluster, int(broker))
    return servers


class Control(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        reply = run(self.path.strip("/").split("/"))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(reply.encode())


HTTPServer(("127.0.0.1", int(control_port)), Control).serve_forever()
