// A sender for fastcol's wire protocol (docs/protocol.md), without TLS or compression.
import net from "node:net";
import { decode, encode } from "@msgpack/msgpack";

const [HELLO, WELCOME, BATCH, STORED, RETRY, REFUSED, ERROR] = [1, 2, 3, 4, 5, 6, 7];
const HEADER_BYTES = 16;
const BODY_BYTES_MAX = 8 << 20;
const SILENCE_MS = 30_000;
const PAUSE_MS_MAX = 30_000;

function frame(type, sequence, body) {
  const header = Buffer.from([0x46, 0x43, 1, type, ...Array(12).fill(0)]);
  header.writeUInt32BE(sequence, 4);
  header.writeUInt32BE(body.length, 8);
  return Buffer.concat([header, body]);
}

export class Sender {
  #waiting = []; // not on this connection yet
  #unanswered = new Map(); // by sequence number
  #window = 0; // until WELCOME
  #sequence = 0;
  #failures = 0;
  #closed = false;
  #socket;
  #timer; // for silence while connected, else for the next try

  constructor({ address, port, host, token }) {
    Object.assign(this, { address, port, host, token });
    this.#connect();
  }

  // Resolves to the counts of STORED, or rejects with the reason of REFUSED. Until then the batch
  // is in memory, so bound how many you leave pending.
  send(records) {
    return new Promise((resolve, reject) => {
      const body = encode([this.host, "push", records]);
      if (body.length > BODY_BYTES_MAX) throw new Error("the batch is over 8 MiB: split it");
      this.#waiting.push({ body, resolve, reject });
      this.#fillWindow();
    });
  }

  // Batches that are still pending are given up.
  close() {
    this.#closed = true;
    clearTimeout(this.#timer);
    this.#socket.destroy();
  }

  #connect() {
    const socket = (this.#socket = net.connect({ host: this.address, port: this.port, noDelay: true }));
    socket.write(frame(HELLO, 0, encode({ host: this.host, token: this.token, software: "example.js" })));
    this.#expectAnswer();
    let bytes = Buffer.alloc(0);
    socket.on("data", (more) => {
      bytes = Buffer.concat([bytes, more]);
      while (bytes.length >= HEADER_BYTES && !socket.destroyed) {
        if (bytes.toString("hex", 0, 3) !== "464301") return socket.destroy(new Error("not fastcol's port"));
        const end = HEADER_BYTES + bytes.readUInt32BE(8);
        if (bytes.length < end) break;
        const body = end > HEADER_BYTES ? decode(bytes.subarray(HEADER_BYTES, end)) : {};
        this.#answered(bytes[3], bytes.readUInt32BE(4), body);
        bytes = bytes.subarray(end);
      }
    });
    socket.on("error", (error) => console.error(`connection lost: ${error.message}`));
    socket.on("close", () => this.#reconnect());
  }

  #reconnect() {
    clearTimeout(this.#timer);
    this.#window = 0;
    this.#waiting.unshift(...this.#unanswered.values());
    this.#unanswered.clear();
    const pause = Math.min(250 * 2 ** this.#failures++, PAUSE_MS_MAX) * (0.5 + Math.random() / 2);
    if (!this.#closed) this.#timer = setTimeout(() => this.#connect(), pause);
  }

  #expectAnswer() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#socket.destroy(new Error("no answer")), SILENCE_MS);
  }

  #fillWindow() {
    while (this.#waiting.length && this.#unanswered.size < this.#window) {
      if (!this.#unanswered.size) this.#expectAnswer();
      const batch = this.#waiting.shift();
      this.#sequence = (this.#sequence + 1) >>> 0;
      this.#unanswered.set(this.#sequence, batch);
      this.#socket.write(frame(BATCH, this.#sequence, batch.body));
    }
  }

  #answered(type, sequence, body) {
    if (type === ERROR) return this.#socket.destroy(new Error(body.reason));
    if (type === WELCOME) {
      this.#window = body.window;
    } else {
      const batch = this.#unanswered.get(sequence);
      this.#unanswered.delete(sequence);
      this.#failures = 0;
      if (type === STORED) batch.resolve({ rejected: 0, skipped: 0, ...body });
      if (type === REFUSED) batch.reject(new Error(body.reason));
      if (type === RETRY) {
        console.error(`will retry: ${body.reason}`);
        setTimeout(() => {
          this.#waiting.push(batch);
          if (!this.#closed) this.#fillWindow();
        }, body.after_ms);
      }
    }
    if (this.#unanswered.size) this.#expectAnswer();
    else clearTimeout(this.#timer);
    this.#fillWindow();
  }
}
