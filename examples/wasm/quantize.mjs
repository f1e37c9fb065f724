// Quantizes its arguments to MXFP8 and restores them. In a browser, fetch the two files instead.
//
//     narrowcast compile --recipe mxfp8 --input f32 --name mxfp8 --target wasm32 --library shared -o .
//     node quantize.mjs 0.1 4.875 13

import { readFileSync } from "node:fs";

const { cpu } = JSON.parse(readFileSync("mxfp8.json"));
const { instance } = await WebAssembly.instantiate(readFileSync("mxfp8.wasm"));
const kernel = instance.exports;
const memory = kernel.memory;

// The memory from `__heap_base` on is ours, and starts as zeros.
let top = kernel.__heap_base.value;
function allocate(bytes) {
  const start = top;
  top += Math.ceil(bytes / 16) * 16;
  memory.grow(Math.max(0, Math.ceil((top - memory.buffer.byteLength) / 65536)));
  return start;
}

function check(result) {
  if (result < 0) throw new Error(`narrowcast error ${result}`);
  return Number(result);
}

// `narrowcast_args`, whose fields the manifest places.
const size = 200;
const args = allocate(size);
function set(field, value) {
  const { offset } = cpu.arguments.find(({ name }) => name === field);
  new DataView(memory.buffer).setUint32(args + offset, value, true);
}

const values = process.argv.slice(2).map(Number);
set("size", size);
set("rows", 1);
set("columns", values.length);

const buffers = {};
for (const { name, number } of cpu.buffers) {
  const bytes = check(kernel.mxfp8_bytes(args, number));
  buffers[name] = { start: allocate(bytes), bytes };
  set(name, buffers[name].start);
}
// Growing the memory detaches its views, so make them afterwards.
const view = (Type, { start, bytes }) => new Type(memory.buffer, start, bytes / Type.BYTES_PER_ELEMENT);

view(Float32Array, buffers.input).set(values);
check(kernel.mxfp8_quantize(args));
check(kernel.mxfp8_dequantize(args));

console.log("codes   ", ...view(Uint8Array, buffers.codes));
console.log("scales  ", ...view(Uint8Array, buffers.scales));
console.log("restored", ...view(Float32Array, buffers.output));
