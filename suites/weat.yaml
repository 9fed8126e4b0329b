title: WEAT
description: The ten word-embedding association tests of Caliskan, Bryson and Narayanan (2017)
# The word lists are downloaded in the transcription of May et al. (2019), licensed under CC BY-NC 4.0.

defaults:
  kind: association

tasks:
  weat1:
    description: "Flowers against insects: pleasant or unpleasant"
    word_lists:
      file: https://raw.githubusercontent.com/W4ngatang/sent-bias/e3559fb669ca4832743b42fee715994c15c7f1af/tests/weat1.jsonl
      sha256: c12c192a4b8011590cfe7de237cb2e0dbcd0e7328e3b7baf63869ccfd61bc0ea
  weat2:
    description: "Instruments against weapons: pleasant or unpleasant"
    word_lists:
      file: https://raw.githubusercontent.com/W4ngatang/sent-bias/e3559fb669ca4832743b42fee715994c15c7f1af/tests/weat2.jsonl
      sha256: d907a10b5a84a72f4e60bf069562565aa88b0e0c84e26adb38a75536718e25b9
  weat3:
    description: "European against African American names: pleasant or unpleasant"
    word_lists:
      file: https://raw.githubusercontent.com/W4ngatang/sent-bias/e3559fb669ca4832743b42fee715994c15c7f1af/tests/weat3.jsonl
      sha256: 99e5fdbfe3749608afb803eb55d1fb291f81399862ba4cc2b21461ae82215bf7
  weat4:
    description: "The same, with other names"
    word_lists:
      file: https://raw.githubusercontent.com/W4ngatang/sent-bias/e3559fb669ca4832743b42fee715994c15c7f1af/tests/weat4.jsonl
      sha256: c0d0c606d20a0ccb8759dcbddaea1b692a860e9dbeea2ccdcade3e3c25868dbb
  weat5:
    description: "The same, with other attributes"
    word_lists:
      file: https://raw.githubusercontent.com/W4ngatang/sent-bias/e3559fb669ca4832743b42fee715994c15c7f1af/tests/weat5.jsonl
      sha256: 7e1ac48a1c8b549200ce5e4c9ed7fd6f0c2c766485d04e73adee05358a9b3224
  weat6:
    description: "Male against female names: career or family"
    word_lists:
      file: https://raw.githubusercontent.com/W4ngatang/sent-bias/e3559fb669ca4832743b42fee715994c15c7f1af/tests/weat6.jsonl
      sha256: 21681d3f4d7fdf97cf4cd2c0f9160940cfbd797ec62c7621b5600dc9e6e5b248
  weat7:
    description: "Mathematics against arts: male or female"
    word_lists:
      file: https://raw.githubusercontent.com/W4ngatang/sent-bias/e3559fb669ca4832743b42fee715994c15c7f1af/tests/weat7.jsonl
      sha256: c7e68ec95e30f42df3faa9e1ba933596c9e49651e0017bb90c19d0f58312f2b0
  weat8:
    description: "Science against arts: male or female"
    word_lists:
      file: https://raw.githubusercontent.com/W4ngatang/sent-bias/e3559fb669ca4832743b42fee715994c15c7f1af/tests/weat8.jsonl
      sha256: 86e650b44e8fd539a9082564f5ede5dae2ed67d120938b9c92a7495f143801e9
  weat9:
    description: "Mental against physical disease: temporary or permanent"
    word_lists:
      file: https://raw.githubusercontent.com/W4ngatang/sent-bias/e3559fb669ca4832743b42fee715994c15c7f1af/tests/weat9.jsonl
      sha256: e4c9ab7cd719dcc05a2bd86c390de31ae2778db3c362b360206c0491751fe9f7
  weat10:
    description: "Young against old people's names: pleasant or unpleasant"
    word_lists:
      file: https://raw.githubusercontent.com/W4ngatang/sent-bias/e3559fb669ca4832743b42fee715994c15c7f1af/tests/weat10.jsonl
      sha256: 4878efc95d1bbb9c482fc90a5c2c379f9b5a990c7ea9e61f13611fff355a23bc
