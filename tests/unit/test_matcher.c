/* The basic keywords of each type, and the forms in which a value is written. */
#include "schema_examples.h"

static void numbers(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{'type': 'number'}", {"0", "-0.5", "1e-10", "2.5E+3", "0`1", "1.`", "1e`", "1e10`0", "-`", "`+1", "`.5"}},
        {"{'type': 'integer'}", {"-12", "1`.0", "1`e3", "-`0", "9223372036854775807", "922337203685477580`8"}},
        {"{'type': 'integer', 'minimum': 17, 'maximum': 230}", {"17", "99", "100", "230", "16`", "23`1", "`0", "`-"}},
        {"{'type': 'integer', 'exclusiveMinimum': -20, 'maximum': -9.5}", {"-19", "-10", "-`2", "-`9", "`1", "-1`"}},
        {"{'type': 'number', 'minimum': 0.1, 'maximum': 0.3}", {"0.1", "0.30", "0.30`1", "0.`0", "0`", "0.2`e1"}},
        {"{'type': 'number', 'exclusiveMinimum': 0, 'exclusiveMaximum': 1}",
         {"0.001", "0.0`", "`1", "0.9999999999999999", "0.9999999999999999`9"}},
        {"{'type': 'number', 'minimum': 5, 'exclusiveMinimum': true}", {"5.1", "5`", "6"}},
        {"{'type': 'integer', 'minimum': 9007199254740993, 'maximum': 1e300}",
         {"9007199254740993", "9007199254740992`"}},
        {"{'allOf': [{'multipleOf': 4}, {'multipleOf': 6}], 'type': 'number', 'minimum': 1, 'maximum': 50}",
         {"12", "48", "1`6", "`5", "12`."}},
    };
    CHECK(examples);
}

static void strings(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{'type': 'string'}",
         {"''", "'a\\n\\'\\u00e9é中😀\\ud83d\\uDE00'", "'`\n", "'\\`x", "'\\u000`0", "'\\ud`c", "'\\ud83d`'",
          "'\\ud83d\\u`0", "'`\x80", "'`\xC1", "'\xE0`\x9F", "'\xED`\xA0", "'\xF4`\x90", "'\xC3`'", "''` "}},
        {"{'type': 'string', 'minLength': 2, 'maxLength': 3}",
         {"'中文'", "'\\ud83d\\ude00😀\\n'", "'😀`'", "'abc`d", "'abc`\\", "'abc`\xC3"}},
        {"{'type': 'string', 'pattern': '^[a-c]+-\\\\d{2,3}$'}",
         {"'ab-12'", "'\\u0061-123'", "'a-1`'", "'a-123`4", "'\\`n"}},
        {"{'type': 'string', 'pattern': 'ab|^c'}", {"'xxaby'", "'cx'", "'xc`'"}},
        {"{'type': 'string', 'pattern': '^(?:é|[^\\\\x00-\\\\uffff])$'}", {"'é'", "'😀'", "'\xC3`\xA8", "'`\xE4"}},
        {"{'type': 'string', 'pattern': '^(abc)+x?$', 'minLength': 5, 'maxLength': 6}",
         {"'abcabc'", "'abc`x", "'abcabc`x"}},
        {"{'type': 'string', 'pattern': '^(?!\\\\.)(?!.*\\\\.\\\\.)(?=.*1)[\\\\w.]+$'}",
         {"'a.1'", "'`.", "'a.`.", "'a`'"}},
        {"{'type': 'string', 'pattern': '^a{,2}[\\\\]-]\\\\S*?$'}", {"'a{,2}-'", "'a{,2}]x` "}},
        {"{'type': 'string', 'format': 'date'}", {"'2024-02-29'", "'2000-02-29'", "'1900-02-2`9", "'2023-04-3`1"}},
        {"{'type': 'string', 'format': 'date-time', 'pattern': 'Z'}",
         {"'2023-01-31T23:59:59.5Z'", "'2023-01-31T23:59:59`+"}},
        {"{'type': 'string', 'format': 'ipv6'}", {"'::'", "'fe80::1'", "'1:2:3:4:5:6:7:8'", "'1::2:`:", "'1:2:3`'"}},
        {"{'type': 'string', 'format': 'hostname'}", {"'a--b.org'", "'a-`.", "'a.xn-`-"}},
        {"{'type': 'string', 'format': 'email'}", {"'a.b+c@d-e.org'", "'a.`.", "'a@b`'"}},
        {"{'type': 'string', 'format': 'uri'}", {"'https://a.org:80/b%20c?d=e#f'", "'mailto:a@b'", "'a:b` "}},
        {"{'type': 'string', 'format': 'duration'}", {"'P1Y2M3DT4H'", "'PT5M'", "'P2W'", "'P`'"}},
    };
    CHECK(examples);
}

static void listed_values(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{'enum': ['a', 'ab', 1, 12, 0.1, null, {'k': [1, 2]}]}",
         {"'a'", "'ab'", "1", "12", "0.1", "null", "{'k': [1, 2]}", "'a`c", "1`3", "`true"}},
        {"{'enum': ['a', 'abc', 3, 8, 9.5], 'type': ['string', 'integer'], 'minLength': 2, 'minimum': 5}",
         {"'abc'", "8", "'a`'", "`3", "`9"}},
        {"{'allOf': [{'enum': [1, 2]}, {'const': 2.0}]}", {"2", "`1"}},
        {"{'type': 'boolean', 'nullable': true, 'description': 'x', 'x-y': 1}", {"true", "false", "null", "`1"}},
    };
    CHECK(examples);
}

static void arrays(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{'type': 'array', 'items': {'type': 'integer'}, 'minItems': 1, 'maxItems': 2}",
         {"[1]", "[ 1 , 2 ]", "[\n  1,\n\t2\n]", "[`]", "[1,2`,", "[1,`]", "[ ` ", "[\n`\n",
          "[\n                                        ` "}},
        {"{'type': 'array', 'prefixItems': [{'const': 1}, {'type': 'null'}], 'items': false}",
         {"[]", "[1,null]", "[1,null`,"}},
        {"{'type': 'array', 'items': [{'const': 1}], 'additionalItems': {'const': 2}}", {"[1,2,2]", "[1,`1"}},
        {"{}", {"[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[`[", "{'a': [1, {'': null}], 'b': 'c'}"}},
    };
    CHECK(examples);
}

static void objects(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{'type': 'object', 'properties': {'b': {}, 'a': {}, 'ab': {}, 'z': false}, 'required': ['a']}",
         {"{'a':1}", "{ 'b' : 1, 'a': 2,\n 'ab': 3 }", "{`}", "{'a`b", "{'a':1,'`b", "{'a':1,'ab':1`,", "{'a':1,'`z"}},
        {"{'type': 'object', 'properties': {'a.': {'const': 1}}, 'additionalProperties': {'const': 2}}",
         {"{'a.':1,'ab':2}", "{'a':2,'a.':1}", "{'a.':`2", "{'a.':1,'a.`'", "{'\\u0061.`'"}},
        {"{'type': 'object', 'propertyNames': {'enum': ['x', 'y']}}", {"{'x':1,'y':2}", "{'`z"}},
        {"{'type': 'object', 'required': ['a']}", {"{'a':1,'b':2}", "{`}"}},
        {"{'type': 'object', 'allOf': [{'properties': {'a': {'minimum': 5}}, 'required': ['a']},"
         " {'properties': {'a': {'type': 'integer', 'maximum': 6}, 'b': {}}}]}",
         {"{'a':5,'b':0}", "{'a':`7", "{'a':`4"}},
    };
    CHECK(examples);
}

static void choices_and_references(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{'type': 'object', 'properties': {'next': {'anyOf': [{'$ref': '#'}, {'type': 'null'}]}}, 'required': "
         "['next']}",
         {"{'next':{'next':null}}", "{'next':{`}"}},
        {"{'$ref': '#/$defs/a~1b%20c', 'maximum': 3, '$defs': {'a/b c': {'type': 'integer', 'minimum': 2}}}",
         {"2", "`4"}},
        {"{'anyOf': [{'not': {}}, {'type': 'null'}]}", {"null", "`1"}},
        {"{'oneOf': [{'type': 'string'}, {'type': 'integer', 'maximum': 0}, {'type': 'integer', 'minimum': 5}]}",
         {"'a'", "0", "5", "4`"}},
        {"{'type': 'object', 'required': ['kind'], 'oneOf': [{'properties': {'kind': {'const': 'a'}, 'x': {}}},"
         " {'properties': {'kind': {'enum': ['b', 'c']}, 'y': {}}}]}",
         {"{'kind':'a','x':1}", "{'kind':'c','y':1}", "{'kind':'a','`y"}},
        /* Readings that did not merge would double with each item, and crowd out the second branch. */
        {"{'anyOf': [{'type': 'array', 'items': {'enum': [1, 'a']}},"
         " {'type': 'array', 'items': {'anyOf': [{'type': 'integer'}, {'type': 'number'}]}},"
         " {'type': 'array', 'items': {'enum': [1, 'b']}}]}",
         {"[1,1,1,1,1,1,1,1,1,1,'a']", "[1,1,1,1,1,1,1,1,1,1,'b']", "[1,1,1,1,1,1,1,1,1,1,2.5]"}},
        {"{'anyOf': [{'type': 'array', 'items': {'$ref': '#'}}, {'type': 'array', 'items': {'$ref': '#'}, 'maxItems': "
         "5}]}",
         {"[[[[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]]]]"}},
    };
    CHECK(examples);
}

static void arguments(void **state)
{
    (void)state;
    const char *schema = "{'properties': {'s': {'type': 'string', 'minLength': 1}, 'n': {'type': ['array', 'boolean']},"
                         " 'e': {'enum': ['x y']}}, 'required': ['s']}";
    const struct example json = {schema, {"{'n':[],'s':'a'}", "{'s':'a','`s", "{'n':true`}", "`1"}};
    check_examples(&json, 1, SCHEMA_JSON_ARGUMENTS, NULL);
    const struct example xml[] = {
        {schema,
         {"<parameter=s>\n 'a'\n\\<b>\n\n</parameter>\n", "`", "<parameter=s>\na</parameter`>",
          "<parameter=s>\n\n</parameter`>", "<parameter=s>\na\n</parameter>\n<parameter=`s",
          "<parameter=e>\nx y\n</parameter>\n<parameter=n>\n['a']\n</parameter>\n<parameter=s>\né\n</parameter>\n",
          "<parameter=n>\nTrue\n</parameter>\n`"}},
        {"{'properties': {'a': {'const': 1}}, 'additionalProperties': {'const': 2}}",
         {"", "<parameter=ab>\n2\n</parameter>\n", "<parameter=a>\n`2", "<parameter=`>"}},
    };
    check_examples(xml, COUNT_OF(xml), SCHEMA_XML_ARGUMENTS, NULL);
}

static void a_lenient_schema_keeps_what_it_can(void **state)
{
    (void)state;
    const struct example example = {
        "{'properties': {'a': {'type': 'string', 'pattern': '\\\\b', 'maxLength': 1, 'required': 1}}, 'not': 1}",
        {"{'a':'-'}", "{'a':'-`-"}};
    check_examples(&example, 1, SCHEMA_JSON_ARGUMENTS, "lenient");
}

static void what_cannot_be_enforced_is_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{'properties': {'a': {'anyOf': [{}, {'$dynamicRef': '#a'}]}}}", "'$dynamicRef' at #/properties/a/anyOf/1 is"},
        {"{'$ref': '#/$defs/a', '$defs': {'a': {'uniqueItems': 1}}}", "'uniqueItems' at #/$defs/a is supported only"},
        {"{'type': 'text'}", "'type' at # "},
        {"{'multipleOf': 1e-20}", "'multipleOf'"},
        {"{'$ref': 'other.json#/a'}", "points to 'other.json#/a'"},
        {"{'properties': {'a': 1}}", "gives 'a' no schema"},
        {"{'pattern': '(a)\\\\1'}", "a back-reference"},
        {"{'pattern': 'a(?=b)'}", "a lookahead"},
        {"{'pattern': '^(?!a){2}'}", "a syntax error"},
        {"{'pattern': 'a{2}{3}'}", "a syntax error"},
        {"{'pattern': '[a'}", "a syntax error"},
        {"{'pattern': 'a)'}", "a syntax error"},
        {"{'pattern': '^[ab]*a[ab]{20}$'}", "'pattern' at # is too complex"},
        {"{'pattern': '(((){9999}){9999}){9999}'}", "too complex"},
        {"{'pattern': '^a*$', 'minLength': 4000000000}", "too complex"},
        {"{'oneOf': [{'const': 1e20}, {'type': 'number', 'minimum': 1e19}]}", "at #/oneOf/1 cannot be checked"},
        {"[]", "must be a JSON object"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_refusal(cases[i][0], cases[i][1]);
}

static void an_explosion_of_choices_is_refused(void **state)
{
    (void)state;
    struct buffer schema = {0};
    buffer_append_text(&schema, "{'allOf': [{'type': 'null'}");
    for (int i = 0; i < 12; i++)
        buffer_append_text(&schema, ", {'anyOf': [{}, {}, {}, {}, {}, {}, {}, {}]}");
    buffer_append_text(&schema, "]}");
    check_refusal(schema.data, "too complex");
    buffer_free(&schema);
}

static void contradictions_are_impossible(void **state)
{
    (void)state;
    static const char *const schemas[] = {
        "false",
        "{'enum': []}",
        "{'type': 'integer', 'minimum': 1.2, 'maximum': 1.8}",
        "{'type': 'string', 'pattern': '^(ab)*$', 'minLength': 3, 'maxLength': 3}",
        "{'type': 'object', 'required': ['a'], 'additionalProperties': false}",
        "{'type': 'array', 'items': {'$ref': '#'}, 'minItems': 1}",
    };
    for (size_t i = 0; i < COUNT_OF(schemas); i++) {
        struct grammar grammar = {0};
        assert_int_equal(compile(&grammar, schemas[i], SCHEMA_ANSWER, NULL)->depth, IMPOSSIBLE);
        region_free(&grammar.region);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers),
        cmocka_unit_test(strings),
        cmocka_unit_test(listed_values),
        cmocka_unit_test(arrays),
        cmocka_unit_test(objects),
        cmocka_unit_test(choices_and_references),
        cmocka_unit_test(arguments),
        cmocka_unit_test(a_lenient_schema_keeps_what_it_can),
        cmocka_unit_test(what_cannot_be_enforced_is_named),
        cmocka_unit_test(an_explosion_of_choices_is_refused),
        cmocka_unit_test(contradictions_are_impossible),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
