// Chat templates that each have one habit of real models' templates.
const TOOLS = "{% if tools %}<tools>{{ tools | tojson }}</tools>{% endif %}";
const CALLS = "{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}";
const turn = (extra = "") =>
  `<|im_start|>{{ m.role }}\n{{ m.content }}${CALLS}${extra}<|im_end|>\n`;
const each = (body) => `{% for m in messages %}${body}{% endfor %}<|im_start|>assistant\n`;
const PLAIN = each(turn(`{% if loop.first %}${TOOLS}{% endif %}`));

export const TEMPLATES = {
  plain: PLAIN,
  toolsFirst: TOOLS + each(turn()),
  systemLast: each(
    "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }}\n{% endif %}" +
      `{% if not (loop.first and m.role == 'system') %}${turn()}{% endif %}`,
  ),
  noSystem: each(
    `{% if m.role == 'system' %}{{ raise_exception('No system role') }}{% endif %}${turn()}`,
  ),
  dropsSystem: each(`{% if m.role != 'system' %}${turn()}{% endif %}`),
  laterSystemFirst: `{% for m in messages[1:] %}{% if m.role == 'system' %}{{ m.content | upper }}{% endif %}{% endfor %}${PLAIN}`,
  formatFirst: `{% if response_format %}{{ response_format | tojson }}{% endif %}${PLAIN}`,
  effortFirst: `Reasoning: {{ reasoning_effort | default('medium') }}\n${PLAIN}`,
  choiceFirst: `{% if tool_choice is mapping %}Call {{ tool_choice.function.name }}.{% endif %}${PLAIN}`,
  nameFirst: each(`{% if m.name %}{{ m.name }}: {% endif %}${turn()}`),
  threeEfforts: `{% if reasoning_effort and reasoning_effort not in ['low', 'medium', 'high'] %}{{ raise_exception('No such effort') }}{% endif %}${PLAIN}`,
  oneSystem: each(
    `{% if m.role == 'system' and not loop.first %}{{ raise_exception('Too late') }}{% endif %}${turn()}`,
  ),
};

const lastTextFirstIf = (condition) =>
  `{% set last = messages[-1].content or '' %}{% if ${condition} %}{{ last }}{% endif %}${PLAIN}`;

/** They put caller text first so rarely that no sample of requests would show it. */
export const MISBEHAVING = {
  oneWord: lastTextFirstIf("'URGENT' in last"),
  oneLength: lastTextFirstIf("last | length == 10"),
};
