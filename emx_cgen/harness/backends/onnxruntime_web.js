// onnxruntime-web's WebAssembly provider, on one thread, as a backend server. It takes tensors only.
// The package is looked for from the current folder, and on NODE_PATH: npm install onnxruntime-web

const fs = require("fs");
const ort = require(require.resolve("onnxruntime-web", { paths: [process.cwd()] }));
ort.env.wasm.numThreads = 1;
ort.env.logLevel = "fatal";

// By ONNX's number for the element type.
const TYPES = {
  1: ["float32", Float32Array],
  2: ["uint8", Uint8Array],
  3: ["int8", Int8Array],
  4: ["uint16", Uint16Array],
  5: ["int16", Int16Array],
  6: ["int32", Int32Array],
  7: ["int64", BigInt64Array],
  8: ["string"],
  9: ["bool", Uint8Array],
  10: ["float16", Uint16Array],
  11: ["float64", Float64Array],
  12: ["uint32", Uint32Array],
  13: ["uint64", BigUint64Array],
  21: ["uint4", Uint8Array],
  22: ["int4", Uint8Array],
};
const [DIMS, DATA_TYPE, STRING_DATA, RAW_DATA] = [1, 2, 6, 9]; // the fields of a TensorProto that onnx writes

function readTensor(bytes) {
  const fields = { [DIMS]: [], [DATA_TYPE]: [], [STRING_DATA]: [], [RAW_DATA]: [] };
  let at = 0;
  const number = () => {
    const byte = bytes[at++];
    return byte < 128 ? byte : byte - 128 + 128 * number();
  };
  while (at < bytes.length) {
    const [tag, value] = [number(), number()];
    fields[tag >> 3]?.push(tag & 7 ? bytes.subarray(at, at + value) : value);
    if (tag & 7) at += value;
  }
  const [type, Elements] = TYPES[fields[DATA_TYPE][0]];
  const raw = new Uint8Array(fields[RAW_DATA][0] || []).buffer;
  return new ort.Tensor(type, Elements ? new Elements(raw) : fields[STRING_DATA].map(String), fields[DIMS]);
}

function writeTensor({ type, dims, data }) {
  const number = (value) => (value < 128 ? [value] : [128 + (value % 128), ...number(Math.floor(value / 128))]);
  const blob = (field, bytes) => [Buffer.from([field * 8 + 2, ...number(bytes.length)]), bytes];
  const code = Number(Object.keys(TYPES).find((key) => TYPES[key][0] === type));
  const head = Buffer.from([...dims.flatMap((extent) => [DIMS * 8, ...number(extent)]), DATA_TYPE * 8, code]);
  if (type === "string") return Buffer.concat([head, ...data.flatMap((text) => blob(STRING_DATA, Buffer.from(text)))]);
  return Buffer.concat([head, ...blob(RAW_DATA, Buffer.from(data.buffer, data.byteOffset, data.byteLength))]);
}

async function answer({ model, inputs, outputs }) {
  let session;
  try {
    session = await ort.InferenceSession.create(fs.readFileSync(model), { logSeverityLevel: 4 });
    const feeds = session.inputNames.map((name, n) => [name, readTensor(fs.readFileSync(`${inputs}/input_${n}.pb`))]);
    const results = await session.run(Object.fromEntries(feeds));
    session.outputNames.forEach((name, n) => fs.writeFileSync(`${outputs}/output_${n}.pb`, writeTensor(results[name])));
    return { status: "ok" };
  } catch (error) {
    if (error instanceof WebAssembly.RuntimeError) {
      console.error(String(error)); // a trap may have damaged the module's memory, so the next case gets a new process
      process.exit(1);
    }
    // What precedes the cause is a code, and perhaps a source line with its C++ signature.
    const message = String(error.message || "it threw a C++ exception")
      .replace(/^.*?ERROR_MESSAGE: /s, "")
      .replace(/\/\S+:\d+ .*?\((?:[^()]|\([^()]*\))*\)(?: const)? (?:\[.*?\] )?/g, "");
    return { status: session ? "error" : "unsupported", message };
  } finally {
    await session?.release();
  }
}

(async () => {
  if (process.argv[2] === "--version") return console.log(ort.env.versions.web);
  for await (const line of require("readline").createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(await answer(JSON.parse(line))));
  }
})();
