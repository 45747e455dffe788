"""Write the sample corpus in data/: prose, code, records and several scripts, the same on every run.

The text was written for this project by a language model. Documents are seeded selections from it.
"""

import argparse
import json
import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

SHARDS, DOCUMENTS, GROUP_ROWS = 4, 240, 80

PROSE = """\
The ferry leaves the north pier at a quarter past six, and in winter it's still dark when it \
reaches the island.
Nobody remembers who planted the pear trees behind the station, but everybody knows when they're ripe.
A good map leaves out almost everything; the difficult part is deciding what a traveller can't do without.
Bread needs flour, water, salt and patience. Of the four, only the last is hard to buy.
"We'll try again tomorrow," said the keeper, and she wrote the height of the tide in her green notebook.
The library bought 1,250 books last year, lent 48,300, and found eleven behind a radiator.
When the river rises above the third step, the market moves uphill to the schoolyard.
Engineers measured the bridge twice, once in January and once in July, and it had grown by 14 centimetres.
Most languages use a few words constantly and a great many words hardly ever.
I've kept bees for nine summers, and they haven't once done what the handbook predicted.
Clouds that look like hammers usually bring thunder before evening—take the washing in.
The orchestra tuned, the lights went down, and somewhere in the balcony a child asked whether it was over.
Glaciers carry stones for centuries and set them down in fields where they puzzle the farmers.
If you'd like a quieter room, there is one on the fourth floor, although its window faces a wall.
Our committee met on Thursday, discussed the leaking roof for two hours, and agreed to buy another bucket.
Photosynthesis turns light, water and carbon dioxide into sugar, releasing oxygen along the way.
THE PATH IS CLOSED BEYOND THIS GATE. Walkers should follow the yellow arrows through the quarry.
An apprentice learns to sharpen the chisel long before anyone lets him touch the walnut.
The night train stops at every village, so the journey takes thirteen hours and costs €39.50.
Astronomers prefer deserts and mountains, where the air is dry and the neighbours switch their lamps off.
She translated the letter slowly, because the handwriting wandered and the ink had faded to brown.
Prices rose by 3.2% in the spring, then levelled off as the harvest turned out better than expected.
What does a museum owe to the people who made the things in its cabinets?
Simmer the lentils with an onion and two bay leaves; add the vinegar only when they are soft.
The goalkeeper, who hadn't touched the ball since half-time, was voted player of the match.
Old clocks run differently in warm rooms, since the pendulum lengthens and each swing takes longer.
Swifts eat, drink and sleep in flight, and come down only to raise their young under the eaves.
Every measurement has an error, and an honest report says how large it might be.
The café by the harbour serves crêpes until noon (on Sundays, until the batter runs out).
After the storm we counted the boats, mended the nets and argued about whose knot had failed.
"""

SCRIPTS = {
    "german": """\
Die Fähre legt um sechs Uhr ab, und im Winter ist es dann noch völlig dunkel.
Hinter dem Bahnhof stehen drei Birnbäume, die größer sind als das Stellwerk.
Für gutes Brot braucht man Mehl, Wasser, Salz und sehr viel Geduld.
Wenn der Fluss über die Straße tritt, zieht der Wochenmarkt auf den Schulhof.""",
    "french": """\
Le bac quitte la jetée à six heures ; l'hiver, il fait encore nuit à l'arrivée.
Personne ne sait qui a planté les poiriers derrière la gare.
« Nous réessaierons demain », dit la gardienne en fermant son cahier.
Après la tempête, les pêcheurs ont compté les bateaux et réparé les filets.""",
    "russian": """\
Паром отходит от северного причала в шесть утра, когда ещё темно.
Никто не помнит, кто посадил груши за старым вокзалом.
Для хорошего хлеба нужны мука, вода, соль и терпение.
После шторма рыбаки пересчитали лодки и починили сети.""",
    "greek": """\
Το πλοίο φεύγει από το λιμάνι στις έξι το πρωί.
Κανείς δεν θυμάται ποιος φύτεψε τις αχλαδιές πίσω από τον σταθμό.
Το καλό ψωμί θέλει αλεύρι, νερό, αλάτι και υπομονή.""",
    "arabic": """\
تغادر السفينة الميناء في الساعة السادسة صباحًا.
لا أحد يتذكر من زرع الأشجار خلف المحطة القديمة.
يحتاج الخبز الجيد إلى دقيق وماء وملح وكثير من الصبر.""",
    "hindi": """\
नाव सुबह छह बजे घाट से निकलती है।
किसी को याद नहीं कि स्टेशन के पीछे पेड़ किसने लगाए थे।
अच्छी रोटी के लिए आटा, पानी, नमक और धैर्य चाहिए।""",
    "chinese": """\
渡船每天早上六点离开码头，冬天到岛上的时候天还没有亮。
没有人记得车站后面的梨树是谁种的，可是大家都知道梨什么时候熟。
做面包需要面粉、水、盐和耐心。
暴风雨过后，渔民们清点了船只，又补好了渔网。
图书馆去年买了1250本新书。""",
    "japanese": """\
フェリーは朝六時に北の桟橋を出ます。
駅の裏の梨の木を誰が植えたのか、もう誰も覚えていません。
おいしいパンを作るには、小麦粉と水と塩、そして時間が必要です。
「また明日やってみましょう」と彼女は言いました。""",
    "korean": """\
배는 아침 여섯 시에 북쪽 부두를 떠납니다.
역 뒤에 있는 나무를 누가 심었는지 아무도 기억하지 못합니다.
좋은 빵을 만들려면 밀가루, 물, 소금, 그리고 인내심이 필요합니다.""",
    "chat": """\
made it to the island!!! ⛴️🌊 sooo cold tho 🥶
pears are ripe 🍐🍐🍐 bring a bag, we're by the station
👩‍🍳 first loaf came out flat lol... trying again tmrw 👍🏽
timetable's at https://example.org/ferry?day=sun&pier=2 #earlystart""",
}

CODE = [
    '''def total_$a($bs, limit=$n):
    """Sum the $a of each $b, up to a limit."""
    result = 0
    for $b in $bs:
        if $b.$a is not None and result < limit:
            result += $b.$a
    return result
''',
    """export async function load$A(id) {
  const response = await fetch(`/api/$bs/${id}?limit=$n`);
  if (!response.ok) throw new Error("no such $b");
  return (await response.json()).map(($b) => $b.$a);
}
""",
    """static int max_$a(const struct $b *items, size_t count)
{
\tint best = -$n;
\tfor (size_t i = 0; i < count; i++)
\t\tif (items[i].$a > best)
\t\t\tbest = items[i].$a;
\treturn best;
}
""",
    "SELECT name, AVG($a) AS mean_$a\r\nFROM $bs\r\nWHERE $a >= $n\r\nGROUP BY name\r\nORDER BY 2 DESC;\r\n",
    '<ul class="$bs">\n  <li data-$a="$n"><a href="/$bs/$n">$A &amp; more</a></li>\n</ul>\n',
]
QUANTITIES = ["weight", "height", "price", "depth", "speed", "length", "volume", "score"]
THINGS = ["boat", "parcel", "ticket", "sensor", "order", "bridge", "garden", "window", "engine"]


def pick(rng: random.Random, choices: Sequence[Any]) -> Any:
    """Of a generator's methods, only random() is the same in every Python version."""
    return choices[int(rng.random() * len(choices))]


def paragraphs(rng: random.Random, text: str, space: str) -> str:
    sentences = text.splitlines()
    return "\n\n".join(
        space.join(pick(rng, sentences) for _ in range(pick(rng, range(1, 5))))
        for _ in range(pick(rng, range(1, 5)))
    )


def snippet(rng: random.Random) -> str:
    quantity = pick(rng, QUANTITIES)
    words = {"a": quantity, "A": quantity.title(), "b": pick(rng, THINGS), "n": str(pick(rng, range(5000)))}
    return re.sub(r"\$([aAbn])", lambda found: words[found[1]], pick(rng, CODE))


def record(rng: random.Random) -> str:
    day = f"20{pick(rng, range(10, 25))}-{pick(rng, range(1, 13)):02}-{pick(rng, range(1, 29)):02}"
    return json.dumps(
        {"day": day, "kind": pick(rng, THINGS), pick(rng, QUANTITIES): pick(rng, range(10**5)) / 100}
    )


def document(rng: random.Random) -> dict[str, str]:
    source = pick(rng, ["prose"] * 10 + ["code"] * 4 + ["records", *SCRIPTS])
    if source == "code":
        text = "\n".join(snippet(rng) for _ in range(pick(rng, range(1, 5))))
    elif source == "records":
        text = "\n".join(record(rng) for _ in range(pick(rng, range(3, 12))))
    else:
        text = paragraphs(rng, SCRIPTS.get(source, PROSE), "" if source in ("chinese", "japanese") else " ")
    return {"text": text, "source": source}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent.parent / "data")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    for shard in range(SHARDS):
        table = pa.Table.from_pylist([document(rng) for _ in range(DOCUMENTS)])
        pq.write_table(table, out / f"sample-{shard}.parquet", row_group_size=GROUP_ROWS, compression="zstd")


if __name__ == "__main__":
    main()
