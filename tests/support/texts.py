"""Varied texts, as people and programs write them."""

import random
import unicodedata

SENTENCES = [
    "The film wasn't dull; it's a well-made, QUIET story that we'll see again, and they've said I'd love.",
    "Angela Merkel met Dr. O'Neil in New York on 12/03/2019 at 10:45, paying $1,000,000.50 (or 99.9%).",
    "Größere Straßen führen über Zürich nach Köln. ÉCOLE élémentaire: crème brûlée à l'œuf, ¿qué pasó, niño?",
    "Zażółć gęślą jaźń. Příliš žluťoučký kůň. İstanbul'da ılık bir gün. Tiếng Việt có nhiều dấu thanh.",
    "Съешь же ещё этих мягких французских булок, ЙОД и їжак. Η ΟΔΟΣ προς την Αθήνα είναι μακριά.",
    "今天天气很好，我们去北京大学看看。 東京は晴れです、ガラスのコップ。 ｶﾞｷﾞ ＡＢＣ１２３ 𠮷野家",
    "오늘 날씨가 정말 좋네요 ㅋㅋㅋ 서울에서 만나요. สวัสดีครับ วันนี้อากาศดีมาก น้ำ ສະບາຍດີ",
    "مَرْحَبًا بِالعَالَمِ، الشَّمْسُ ١٢٣ می‌خواهم ﷺ שָׁלוֹם עוֹלָם",
    "नमस्ते दुनिया, क़िला और हिन्दी। বাংলা ভাষা। தமிழ் மொழி ಕನ್ನಡ മലയാളം မြန်မာ ខ្មែរ",
    "ქართული ენა Հայերեն լեզու አማርኛ ቋንቋ བོད་སྐད ᏣᎳᎩ",
    "lol 😂😂 👍🏽 👨‍👩‍👧 ❤️ 🇨🇭 1️⃣ :-) sooooo goooood!!!!!! ...... hahahaha #tag @user",
    "def f(x):\n\treturn x**2  # <b>a&amp;b</b> https://example.org/a_b?q=1&r=%20 me@example.org ##ing 0000000",
    "“quoted” ‘text’ — dash… ½ ² ™ ﬁne № € ∑ √ ≠ 𝐛𝐨𝐥𝐝 soft\xadhyphen zero\u200bwidth \ufeffmark \x00\x07\x1b \ufffd ▁",
    "[CLS] [SEP] [MASK] [PAD] [UNK] <s> </s> <mask> <pad> <unk> <|endoftext|> <extra_id_0> [mask] 's 'll ''t",
]
_BETWEEN = [*[" "] * 20, "", "", "  ", "   ", "\n", "\r\n", "\t", "\n\n ", "\xa0", "\u3000", "\u2028"]


def varied_texts(count, seed=0):
    """Runs of words from a few of those sentences, some in another case or normal form, or with any character."""
    chance = random.Random(seed)
    texts = ["", " ", "a" * 101, *SENTENCES]
    while len(texts) < count:
        words = []
        for sentence in chance.sample(SENTENCES, chance.randint(1, 3)):
            own = sentence.split(" ")
            start = chance.randrange(len(own))
            words += own[start : start + chance.randint(1, 12)]
        if chance.random() < 0.2:
            code = chance.choice([chance.randrange(0x3400), chance.randrange(0xE000, 0x20000)])
            words.insert(chance.randrange(len(words)), chr(code))
        if chance.random() < 0.2:
            words.append(str(chance.randrange(10 ** chance.randint(1, 12))))
        text = "".join(chance.choice(_BETWEEN) + word for word in words)[chance.randrange(2) :]
        text = chance.choice([str, str, str, str.upper, str.title])(text)
        texts.append(unicodedata.normalize("NFD", text) if chance.random() < 0.15 else text)
    return texts[:count]
