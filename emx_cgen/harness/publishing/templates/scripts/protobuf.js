// Reads as much of an ONNX model as a look-up needs. Weights are skipped, and never copied.

// The fields of one message, by number: each a list of numbers and byte arrays.
function fieldsOf(bytes = new Uint8Array()) {
  const fields = {};
  let at = 0;
  const number = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      if (at >= bytes.length) throw new Error("it ends too early");
      value += (bytes[at] & 127) * scale;
      if (bytes[at++] < 128) return value;
    }
  };
  while (at < bytes.length) {
    const tag = number();
    const wire = tag % 8;
    if (tag < 8 || ![0, 1, 2, 5].includes(wire)) throw new Error("it is no protobuf");
    const length = { 0: 0, 1: 8, 5: 4 }[wire] ?? number();
    if (at + length > bytes.length) throw new Error("it ends too early");
    (fields[Math.floor(tag / 8)] ||= []).push(wire ? bytes.subarray(at, (at += length)) : number());
  }
  return fields;
}

const textsIn = (fields, number) => (fields[number] || []).map((bytes) => new TextDecoder().decode(bytes));
const textIn = (fields, number) => textsIn(fields, number)[0] || "";
const messagesIn = (fields, number) => (fields[number] || []).map((bytes) => fieldsOf(bytes));
const domainIn = (fields, number) => textIn(fields, number).replace(/^ai\.onnx$/, "");
const opsetsIn = (fields, number) => new Map(messagesIn(fields, number).map((one) => [domainIn(one, 1), one[2]?.[0]]));

// The innermost element type of a TypeProto: a tensor's, a sequence's, an optional's or a map's.
function elementCode(type = {}) {
  if (type[1]) return fieldsOf(type[1][0])[1]?.[0];
  const [holder, inner] = type[5] ? [type[5], 2] : [type[4] || type[9], 1];
  return holder && elementCode(messagesIn(fieldsOf(holder[0]), inner)[0]);
}

function readAttribute(fields) {
  const [tensor] = messagesIn(fields, 5);
  return {
    name: textIn(fields, 1),
    reference: textIn(fields, 21),
    integer: fields[3]?.[0],
    code: tensor ? tensor[2]?.[0] : elementCode(messagesIn(fields, 14)[0]),
    graphs: [...messagesIn(fields, 6), ...messagesIn(fields, 11)].map(readGraph),
  };
}

const readNode = (fields) => ({
  inputs: textsIn(fields, 1),
  outputs: textsIn(fields, 2),
  name: textIn(fields, 3) || textsIn(fields, 2).find(Boolean) || "",
  operator: textIn(fields, 4),
  domain: domainIn(fields, 7),
  overload: textIn(fields, 8),
  attributes: messagesIn(fields, 5).map(readAttribute),
});

function readGraph(fields) {
  const declared = (number) =>
    messagesIn(fields, number).map((info) => [textIn(info, 1), elementCode(messagesIn(info, 2)[0])]);
  const weights = messagesIn(fields, 5).map((tensor) => [textIn(tensor, 8), tensor[2]?.[0]]);
  return {
    nodes: messagesIn(fields, 1).map(readNode),
    inputs: declared(11).map(([name]) => name),
    outputs: declared(12).map(([name]) => name),
    codes: [...declared(13), ...declared(11), ...declared(12), ...weights].filter(([, code]) => code),
  };
}

function readModel(bytes) {
  const fields = fieldsOf(bytes);
  const graph = readGraph(messagesIn(fields, 7)[0] || {});
  if (!graph.outputs.length) throw new Error("it holds no graph with outputs");
  const functions = messagesIn(fields, 25).map((one) => [
    [domainIn(one, 10), textIn(one, 1), textIn(one, 13)].join(" "),
    {
      nodes: messagesIn(one, 7).map(readNode),
      inputs: textsIn(one, 4),
      outputs: textsIn(one, 5),
      codes: [],
      defaults: messagesIn(one, 11).map(readAttribute),
      opsets: opsetsIn(one, 9),
    },
  ]);
  return { graph, opsets: opsetsIn(fields, 8), functions: new Map(functions) };
}
