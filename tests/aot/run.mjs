// As run.c, for WebAssembly. Its arguments are KERNEL:FUNCTION for each operation, and it knows only what a kernel's
// manifest says. A module's stack is as large as its header states, and overflows into a trap.

import assert from "node:assert";
import { readFileSync } from "node:fs";

const [PAGE, WORKSPACE, UNWRITTEN, GAP] = [65536, 20, 0xa5, 64];

const operations = process.argv.slice(2).map((argument) => {
  const [name, run] = argument.split(":");
  const { cpu } = JSON.parse(readFileSync(`${name}.json`));
  const module = new WebAssembly.Module(readFileSync(`${name}.wasm`));
  return { name, run, cpu, module };
});

let rest = readFileSync(0);
function take(bytes) {
  const taken = rest.subarray(0, bytes);
  rest = rest.subarray(bytes);
  return taken;
}
const word = () => Number(take(8).readBigUInt64LE());

for (let number = 0; rest.length > 0; number++) {
  const { name, run, cpu, module } = operations[word()];
  const [shares, rows, columns, stride, seed, row_origin, column_origin, groups, bytesOfEnds, reads, writes] =
    Array.from({ length: 11 }, word);
  const kernel = new WebAssembly.Instance(module).exports;
  const view = (start, bytes) => Buffer.from(kernel.memory.buffer, start, bytes);

  // A buffer ends the memory's last page but for a gap. Some lie where addresses have their top bit set.
  if (number % 3 === 0) kernel.memory.grow(2 ** 31 / PAGE);
  const gaps = [];
  function allocate(bytes) {
    if (bytes === 0) return 0;
    kernel.memory.grow(Math.ceil((bytes + 2 * GAP) / PAGE));
    const start = kernel.memory.buffer.byteLength - GAP - bytes;
    view(start - GAP, bytes + 2 * GAP).fill(UNWRITTEN);
    gaps.push(start - GAP, start + bytes);
    return start;
  }

  const size = cpu.arguments.at(-1).offset + 8 * 4;
  const args = allocate(size);
  view(args, size).fill(0);
  function set(field, value, index = 0) {
    const { offset, type } = cpu.arguments.find(({ name }) => name === field);
    if (type === "uint64_t") view(args, size).writeBigUInt64LE(BigInt(value), offset);
    else view(args, size).writeUInt32LE(value, offset + 4 * index);
  }
  const group_ends = allocate(bytesOfEnds);
  take(bytesOfEnds).copy(view(group_ends, bytesOfEnds));
  const fields = { size, rows, columns, seed, row_origin, column_origin, groups, group_ends };
  for (const [field, value] of Object.entries({ ...fields, input_stride: stride, output_stride: stride })) set(field, value);
  for (let i = 0; i < 8; i++) set("extra_strides", stride && stride + i, i);

  const phases = cpu.operations.find((operation) => operation.function === run).phases.length;
  const hasWorkspace = shares > 0 ? phases > 1 || number % 2 === 0 : number % 2 === 1;
  const used = reads | writes | (hasWorkspace << WORKSPACE);
  const written = [];
  for (const buffer of [...cpu.buffers, { name: "workspace", number: WORKSPACE }].sort((a, b) => a.number - b.number)) {
    const bit = 1 << buffer.number;
    if (!(used & bit)) continue;
    const bytes = Number(kernel[`${name}_bytes`](args, buffer.number));
    const start = allocate(bytes);
    if (reads & bit) take(bytes).copy(view(start, bytes));
    if (writes & bit) written.push([start, bytes]);
    if (buffer.number > WORKSPACE) set("fields", start, buffer.number - WORKSPACE - 1);
    else if (buffer.name.startsWith("extra_")) set("extras", start, Number(buffer.name.at(-1)));
    else set(buffer.name, start);
  }

  if (shares === 0) assert.equal(kernel[run](args), 0);
  for (let phase = 0; phase < phases; phase++) {
    const units = kernel[`${run}_units`](args, phase);
    const edge = (share) => (units * BigInt(share)) / BigInt(shares);
    for (let i = shares; i > 0; i--) assert.equal(kernel[`${run}_range`](args, phase, edge(i - 1), edge(i)), 0);
  }
  assert(gaps.every((start) => view(start, GAP).every((byte) => byte === UNWRITTEN)), `${run} left its buffers`);
  for (const [start, bytes] of written) process.stdout.write(Buffer.from(view(start, bytes)));
}
