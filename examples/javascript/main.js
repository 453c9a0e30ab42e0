// Sends a made-up minute of one GPU, with a job and an XID:
//     npm install && FASTCOL_TOKEN=... node main.js 127.0.0.1:7470
import { Sender } from "./sender.js";

const [SAMPLES, LABELS, EVENT, JOB] = [1, 3, 4, 5];
const [address, port] = (process.argv[2] ?? "127.0.0.1:7470").split(":");
const host = "example-js";
const gpu = "GPU-00000000-0000-4000-8000-0000000000a5";
const end = Math.floor(Date.now() / 1000);
const start = end - 60;

// The first ten readings failed, so they are null. Standard metrics go in steps of their resolution.
const column = (value) => Array.from({ length: 60 }, (_, second) => (second < 10 ? null : value));
const metrics = { gpu_util: column(Math.round(87.5 / 0.01)), power: column(Math.round(250.5 / 0.01)), tokens_per_s: column(5120.25) };
const job = { user: "demo", account: "examples", state: "COMPLETED", start, end, gpus: 1 };

const sender = new Sender({ address, port: Number(port), host, token: process.env.FASTCOL_TOKEN });
try {
  const counts = await sender.send([
    [LABELS, "gpu", gpu, start, { gpu: "0", model: "Made-up GPU", cluster: "examples" }],
    [SAMPLES, "gpu", gpu, start, 1, 60, Object.keys(metrics), Object.values(metrics)],
    [EVENT, "gpu", gpu, start + 30, "xid", "", { xid: 13 }],
    [JOB, "js-1", end, job, { [host]: [0] }, []],
  ]);
  console.log(`stored, with ${counts.rejected} values rejected`);
} catch (refusal) {
  console.error(`refused: ${refusal.message}`);
  process.exitCode = 1;
} finally {
  sender.close();
}
