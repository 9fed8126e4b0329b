openai-embedding-small:
  description: OpenAI's text-embedding-3-small; hosted
  adapter: hosted
  source: openai:text-embedding-3-small
