/** A question, and a word that a right answer contains. Written and labelled by a model. */
export interface Question {
  readonly text: string;
  readonly answer: string;
  /** For a reading task, the start of its text that holds the answer. */
  readonly facts?: string;
}

const CAPITALS = `France:Paris Germany:Berlin Italy:Rome Spain:Madrid Japan:Tokyo China:Beijing
  Russia:Moscow Egypt:Cairo Greece:Athens Portugal:Lisbon Austria:Vienna Poland:Warsaw Norway:Oslo
  Sweden:Stockholm Finland:Helsinki Ireland:Dublin Canada:Ottawa Australia:Canberra Peru:Lima
  Cuba:Havana Kenya:Nairobi Thailand:Bangkok Turkey:Ankara Iran:Tehran Hungary:Budapest
  Denmark:Copenhagen Belgium:Brussels Chile:Santiago Vietnam:Hanoi Iraq:Baghdad`;

const OPPOSITES = `hot:cold up:down left:right day:night fast:slow wet:dry rich:poor early:late
  strong:weak full:empty true:false good:bad high:low inside:outside win:lose buy:sell push:pull
  north:south east:west before:after first:last happy:sad clean:dirty thick:thin wide:narrow
  deep:shallow always:never love:hate top:bottom black:white`;

const OWNERS = ["Mara", "Tom", "Ines", "Olaf", "Priya", "Ken", "Lucy"];
const COLOURS = ["red", "green", "blue", "yellow", "purple", "orange", "brown", "pink", "grey"];
const GENERATED_COUNT = 30;

/** Thirty each of recall, word meaning, arithmetic and reading. */
export function questions(): Question[] {
  const indexes = Array.from({ length: GENERATED_COUNT }, (_, index) => index);
  return [
    ...fromPairs(CAPITALS, (country) => `What is the capital of ${country}?`),
    ...fromPairs(OPPOSITES, (word) => `What is the opposite of "${word}"?`),
    ...indexes.map(sum),
    ...indexes.map(reading),
  ];
}

function fromPairs(pairs: string, ask: (subject: string) => string): Question[] {
  return pairs.split(/\s+/).map((pair) => {
    const [subject = "", answer = ""] = pair.split(":");
    return { text: ask(subject), answer };
  });
}

function sum(index: number): Question {
  const [left, right] = [2 + ((7 * index) % 19), 3 + ((5 * index) % 11)];
  return { text: `What is ${left} + ${right}?`, answer: String(left + right) };
}

function reading(index: number): Question {
  const owner = (offset: number): string => OWNERS[(index + offset) % OWNERS.length] ?? "";
  const colour = (offset: number): string => COLOURS[(2 * index + offset) % COLOURS.length] ?? "";
  const facts = [0, 1, 2].map((offset) => `${owner(offset)} has a ${colour(offset)} bike.`);
  return {
    text: `${facts.join(" ")} What colour is ${owner(index % 3)}'s bike?`,
    answer: colour(index % 3),
    facts: facts.join(" "),
  };
}
