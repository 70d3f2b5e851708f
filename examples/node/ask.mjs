// An ordinary Node app: it knows nothing of cuemark, and finds its server in OPENAI_BASE_URL.
import OpenAI from "openai";

const stream = await new OpenAI().chat.completions.create({
  model: "smollm2",
  messages: [{ role: "user", content: process.argv[2] }],
  temperature: 0,
  max_tokens: 24,
  stream: true,
  stream_options: { include_usage: true },
});
for await (const chunk of stream) {
  process.stdout.write(chunk.choices[0]?.delta?.content ?? "");
}
