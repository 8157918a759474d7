// Runs a WebAssembly program under Node, which lets it see the working folder and the one above.
(async () => {
  const [{ readFile }, { WASI }] = await Promise.all([import("node:fs/promises"), import("node:wasi")]);
  const wasi = new WASI({ version: "preview1", preopens: { "/": ".", "/..": ".." }, returnOnExit: true });
  const { instance } = await WebAssembly.instantiate(await readFile(process.argv[2]), wasi.getImportObject());
  process.exitCode = wasi.start(instance);
})();
