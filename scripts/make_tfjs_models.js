// Write the small models in tests/fixtures/tfjs, each with what TensorFlow.js itself answers.
//
//     npm install --no-save --no-package-lock @tensorflow/tfjs
//     node scripts/make_tfjs_models.js tests/fixtures/tfjs
//
// A folder there that this script does not build is only answered. make_converted_tfjs_models.py writes those.
const fs = require("fs");
const path = require("path");
const tf = require("@tensorflow/tfjs");

const L = tf.layers;
const ROWS = 3;
const sequential = (...layers) => tf.sequential({ layers });
const chain = (input, ...layers) => layers.reduce((x, layer) => layer.apply(x), input);
const ids = (options) => L.embedding({ inputDim: 6, outputDim: 3, inputLength: 5, ...options });

const MODELS = {
  // A frozen base in a Sequential, and a head in another, as Teachable Machine nests them.
  teachable() {
    const image = tf.input({ shape: [8, 8, 3], name: "input_1" });
    const stem = chain(
      image,
      L.zeroPadding2d({ padding: [[0, 1], [0, 1]], name: "Conv1_pad" }),
      L.conv2d({ filters: 4, kernelSize: 3, strides: 2, useBias: false, name: "Conv1" }),
      L.batchNormalization({ name: "bn_Conv1" }),
      L.reLU({ maxValue: 6 }),
    );
    const block = chain(stem, L.depthwiseConv2d({ kernelSize: 3, padding: "same" }), L.batchNormalization());
    const base = tf.model({ inputs: image, outputs: L.add().apply([stem, block]) });
    base.trainable = false;
    const head = sequential(
      L.dense({ units: 5, activation: "relu", inputShape: [4] }),
      L.dense({ units: 3, activation: "softmax", useBias: false }),
    );
    return sequential(sequential(base, L.globalAveragePooling2d({})), head);
  },
  images() {
    const image = tf.input({ shape: [5, 6, 2] });
    const branches = [
      [L.upSampling2d({ size: [2, 3], interpolation: "bilinear" })],
      [L.upSampling2d({}), L.cropping2D({ cropping: [[1, 0], [2, 1]] })],
      [L.conv2d({ filters: 2, kernelSize: 2, dilationRate: 2, padding: "same", activation: "hardSigmoid" })],
      [L.conv2dTranspose({ filters: 2, kernelSize: 3, strides: 2, padding: "same" })],
      [L.conv2dTranspose({ filters: 2, kernelSize: 2, strides: 3 })],
      [L.separableConv2d({ filters: 2, kernelSize: 2, strides: 2, padding: "same" })],
      [L.averagePooling2d({ poolSize: 3, strides: 2, padding: "same" }), L.prelu({ sharedAxes: [1, 2] })],
      [L.maxPooling2d({ poolSize: 2 }), L.flatten({ dataFormat: "channelsFirst" })],
      [L.rescaling({ scale: 2, offset: -1 }), L.globalMaxPooling2d({})],
      [L.layerNormalization({ axis: [1, 2] }), L.permute({ dims: [2, 1, 3] }), L.reshape({ targetShape: [-1, 4] })],
      [L.reshape({ targetShape: [5, 3, 2, 2] }), L.conv3d({ filters: 2, kernelSize: 2 }), L.maxPooling3d({ poolSize: 1 })],
      [L.reshape({ targetShape: [5, 3, 2, 2] }), L.averagePooling3d({ poolSize: 2, padding: "same" })],
      [L.reshape({ targetShape: [5, 3, 2, 2] }), L.conv3dTranspose({ filters: 1, kernelSize: 2 })],
    ];
    return tf.model({ inputs: image, outputs: branches.map((layers) => chain(image, ...layers)) });
  },
  rows() {
    const [a, b] = [tf.input({ shape: [4] }), tf.input({ shape: [4] })];
    const names = "elu gelu hardSigmoid logSoftmax mish relu6 selu sigmoid softplus softsign swish tanh".split(" ");
    const tower = sequential(L.dense({ units: 4, inputShape: [4] }), L.dropout({ rate: 0.5 }));
    const [x, y] = [tower.apply(a), tower.apply(b)];
    const singles = [L.leakyReLU(), L.elu(), L.thresholdedReLU({ theta: 0.2 }), L.softmax(), L.gaussianNoise({ stddev: 1 })];
    const merges = [L.multiply(), L.average(), L.maximum(), L.minimum(), L.dot({ axes: -1, normalize: true })];
    const all = [
      ...[...names.map((activation) => L.activation({ activation })), ...singles].map((layer) => layer.apply(x)),
      ...merges.map((layer) => layer.apply([x, y])),
    ];
    return tf.model({ inputs: [a, b], outputs: L.concatenate().apply(all) });
  },
  sequences() {
    const steps = tf.input({ shape: [4, 2] });
    const [, h, c] = L.lstm({ units: 2, returnState: true }).apply(steps);
    const outputs = [
      L.lstm({ units: 2 }).apply([steps, h, c]),
      chain(steps, L.gru({ units: 2, goBackwards: true }), L.repeatVector({ n: 2 })),
      chain(steps, L.bidirectional({ layer: L.simpleRNN({ units: 2 }), mergeMode: "ave" })),
      chain(steps, L.timeDistributed({ layer: L.dense({ units: 2 }) }), L.globalAveragePooling1d()),
      chain(steps, L.conv1d({ filters: 2, kernelSize: 2, padding: "same" }), L.averagePooling1d({ poolSize: 2 })),
      chain(steps, L.reshape({ targetShape: [2, 2, 2, 1] }), L.convLstm2d({ filters: 2, kernelSize: 2, padding: "same" })),
    ];
    return tf.model({ inputs: steps, outputs });
  },
  masked: () =>
    sequential(
      ids({ maskZero: true }),
      L.bidirectional({ layer: L.lstm({ units: 2, returnSequences: true }) }),
      L.dense({ units: 2 }),
      L.gru({ units: 2, returnSequences: true }),
      L.flatten(),
    ),
  masked_mean: () => sequential(ids({ maskZero: true }), L.globalAveragePooling1d(), L.dense({ units: 2 })),
  mask_past_a_convolution: () =>
    sequential(ids({ maskZero: true }), L.conv1d({ filters: 2, kernelSize: 2, padding: "same" }), L.lstm({ units: 2 })),
  // A mask that reaches a mean, and a model that branches after its recurrent layers.
  masked_branches() {
    const words = tf.input({ shape: [5] });
    const steps = chain(words, ids({ maskZero: true }), L.gru({ units: 2, returnSequences: true }));
    const mean = chain(steps, L.thresholdedReLU({ theta: 0.01 }), L.globalAveragePooling1d());
    return tf.model({ inputs: words, outputs: [mean, chain(steps, L.flatten(), L.dense({ units: 2 }))] });
  },
  // Twin towers that are Sequentials in a Sequential, and the cosine of their very short vectors.
  twins() {
    const [a, b] = [tf.input({ shape: [4] }), tf.input({ shape: [4] })];
    const tower = sequential(sequential(L.dense({ units: 3, inputShape: [4] })), L.rescaling({ scale: 1e-5, offset: 0 }));
    return tf.model({ inputs: [a, b], outputs: L.dot({ axes: -1, normalize: true }).apply([tower.apply(a), tower.apply(b)]) });
  },
};

let seed = 0;
const uniform = (shape, low, high) => tf.randomUniform(shape, low, high, "float32", ++seed);

async function save(model, folder) {
  for (const weight of model.weights) {
    weight.write(uniform(weight.shape, weight.name.includes("variance") ? 0.5 : -1, 1));
  }
  fs.mkdirSync(folder, { recursive: true });
  const handler = tf.io.withSaveHandler(async ({ weightData, weightSpecs, ...rest }) => {
    const weightsManifest = [{ paths: ["./weights.bin"], weights: weightSpecs }];
    fs.writeFileSync(path.join(folder, "model.json"), JSON.stringify({ ...rest, weightsManifest }));
    fs.writeFileSync(path.join(folder, "weights.bin"), Buffer.from(weightData));
    return {};
  });
  await model.save(handler);
}

async function load(folder) {
  const { modelTopology, weightsManifest } = JSON.parse(fs.readFileSync(path.join(folder, "model.json")));
  const shards = weightsManifest.flatMap((group) => group.paths.map((name) => fs.readFileSync(path.join(folder, name))));
  const weightSpecs = weightsManifest.flatMap((group) => group.weights);
  const weightData = new Uint8Array(Buffer.concat(shards)).buffer;
  return tf.loadLayersModel(tf.io.fromMemory({ modelTopology, weightSpecs, weightData }));
}

async function answer(folder) {
  const model = await load(folder);
  const takesIds = model.layers.some((layer) => layer.getClassName() === "Embedding");
  const padded = [[3, 1, 5, 0, 0], [0, 0, 2, 0, 4], [1, 2, 3, 4, 5]];
  const inputs = model.inputs.map(({ shape }) => (takesIds ? tf.tensor(padded) : uniform([ROWS, ...shape.slice(1)], -4, 4)));
  const outputs = [model.predict(inputs)].flat();
  const short = (_, value) => (typeof value === "number" ? Number(value.toPrecision(8)) : value);
  const named = (ports, tensors) => Object.fromEntries(tensors.map((each, index) => [ports[index], each.arraySync()]));
  const golden = { tfjs: tf.version.tfjs, inputs: inputs.map((each) => each.arraySync()), outputs: named(model.outputNames, outputs) };
  fs.writeFileSync(path.join(folder, "golden.json"), JSON.stringify(golden, short));
}

async function main(root) {
  for (const [name, build] of Object.entries(MODELS)) await save(build(), path.join(root, name));
  const metadata = { packageName: "@teachablemachine/image", labels: ["Cat", "Dog", "Class 3"], imageSize: 8 };
  fs.writeFileSync(path.join(root, "teachable", "metadata.json"), JSON.stringify(metadata));
  for (const name of fs.readdirSync(root)) await answer(path.join(root, name));
}

main(process.argv[2]);
